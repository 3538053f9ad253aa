//! The OLM that operators expect: its kinds, and objects of them that tell what ferry runs.

pub mod apis;
pub mod csv;
pub mod requests;
pub mod sources;
pub mod subscription;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use crate::api::{Extension, ObjectId, Problem, Record};

/// OLM's objects, as far as they concern one Extension.
#[derive(Default)]
pub struct Seen {
    /// Whether a real OLM runs.
    pub has_olm: bool,
    pub subscriptions: Vec<Value>,
    /// Its own, and each that has a Subscription for ferry to answer.
    pub namespaces: BTreeMap<String, Namespace>,
}

#[derive(Default)]
pub struct Namespace {
    /// The Extensions whose operators may create Subscriptions in it. An object does not say who has created it.
    pub authors: Vec<String>,
    /// A RoleBinding that lets someone else do so too.
    pub open_binding: Option<ObjectId>,
    pub operator_group: Option<Value>,
    pub install_plans: Vec<Value>,
}

/// One write.
pub enum Deed {
    Create(Value),
    /// Fails if the object has changed since it was read.
    Replace(Value),
    SetStatus(ObjectId, Value),
    Delete(ObjectId),
    CreateDependency(Box<Extension>),
}

/// What there is to do and to say about Subscriptions.
#[derive(Default)]
pub struct Answer {
    pub deeds: Vec<Deed>,
    /// What the operator waits for.
    pub blockers: Vec<Problem>,
    pub notices: Vec<Problem>,
}

/// Whether an operator that subscribes looks for this one. As under OLM, it sees all in the namespace.
pub fn is_looked_for(records: &BTreeMap<String, Arc<Record>>, namespace: &str, package: &str) -> bool {
    records
        .values()
        .flat_map(|record| &record.subscriptions)
        .any(|it| it.namespace == namespace || it.package == package)
}

/// Whether Subscriptions concern the operator that has this record.
pub fn is_involved(records: &BTreeMap<String, Arc<Record>>, record: &Record, namespace: &str, package: &str) -> bool {
    record.about.olm.may_subscribe || !record.subscriptions.is_empty() || is_looked_for(records, namespace, package)
}
