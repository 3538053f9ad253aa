//! A cluster as a value, which takes the actions that are decided.

use std::sync::Arc;

use ferry_oci::Digest;
use ferry_olm::catalog::{Catalog, Keep};
use ferry_testkit::notation;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::api::{Entry, EntryState, Extension, ObjectId, Record};
use crate::decide::catalogs::{CatalogState, Content, TrustInputs};
use crate::decide::decision::{self, Action, Decision};
use crate::decide::simulation;
use crate::decide::snapshot::Snapshot;
use crate::decide::solution::{self, Solution};
use crate::decide::view::View;

pub struct Model(pub Snapshot);

impl Model {
    /// With one Catalog, `main`, in the test kit's notation.
    pub fn new(catalog: &str) -> Self {
        let mut model = Self(Snapshot { now: Timestamp::UNIX_EPOCH, ..Snapshot::default() });
        model.offer("main", catalog, 0);
        model
    }

    pub fn offer(&mut self, name: &str, text: &str, priority: i32) {
        let blobs = notation::stream(&notation::blobs(text));
        let (image, digest) =
            ("example.com/catalog:v1".parse::<ferry_oci::Reference>().unwrap(), Digest::of(text.as_bytes()));
        let content = Content {
            catalog: Catalog::from_reader(name, blobs.as_bytes(), Keep::Nothing).unwrap().into(),
            accepted: TrustInputs { image: image.clone(), digest, policy: None, names: Vec::new() },
            image,
            digest,
            since: self.0.now,
            unspooled: None,
            is_signed: false,
            policy_name: None,
        };
        let mut known = CatalogState { content: Some(content), ..CatalogState::default() };
        known.spec.priority = priority;
        self.0.catalogs.insert(name.to_owned(), known);
    }

    /// Applies an Extension. Its package has its name, unless `spec` says otherwise.
    pub fn write(&mut self, name: &str, mut spec: Value) {
        spec["namespace"] = json!("operators");
        spec.as_object_mut().unwrap().entry("package").or_insert(json!(name));
        let mut extension = Extension::new(name, serde_json::from_value(spec).unwrap());
        let before = self.0.extensions.get(name).and_then(|it| it.metadata.creation_timestamp.clone());
        extension.metadata.creation_timestamp = before.or(Some(Time(self.0.now)));
        self.0.extensions.insert(name.to_owned(), extension.into());
    }

    pub fn delete(&mut self, name: &str) {
        Arc::make_mut(self.0.extensions.get_mut(name).unwrap()).metadata.deletion_timestamp = Some(Time(self.0.now));
    }

    pub fn wait(&mut self, milliseconds: i64) {
        self.0.now += SignedDuration::from_millis(milliseconds);
    }

    pub fn record(&mut self, name: &str) -> &mut Record {
        Arc::make_mut(self.0.records.entry(name.to_owned()).or_default())
    }

    pub fn solve(&self) -> Solution {
        solution::solve(&self.0, |_| true)
    }

    pub fn decide(&self, name: &str) -> Decision {
        decision::decide(&View::new(&self.0, name, &self.0.extensions[name]), &self.solve(), None)
    }

    /// A rollout takes two passes: the first records the target, and the second finishes it.
    pub fn carry_out(&mut self, name: &str, decision: Decision) {
        let now = self.0.now;
        for action in decision.actions {
            match action {
                Action::CreateDependency(it) => _ = self.0.extensions.entry(it.name_any()).or_insert(it.into()),
                Action::DeleteIfUnused(_) => return self.delete(name),
                Action::Uninstall => _ = (self.0.extensions.remove(name), self.0.records.remove(name)),
                Action::RollOut(mut it) => {
                    let record = self.record(name);
                    if !record.begin_move(&mut it.revision, it.failed, now) {
                        let crd = ObjectId::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", None, name);
                        record.finish(vec![Entry::new(crd, EntryState::Applied)]);
                        record.install(it.revision, now);
                    }
                }
                Action::SetPolicy(policy) => simulation::edit(&mut self.0, name, |it| it.updates.policy = policy),
                Action::SetAccount(_) => panic!("no test asks for {action:?}"),
                Action::AddFinalizer | Action::Maintain(_) | Action::Stop(_) => {}
            }
        }
    }

    pub fn pass(&mut self, name: &str) {
        self.record(name);
        self.carry_out(name, self.decide(name));
    }

    pub fn become_ready(&mut self, name: &str) {
        let (now, record) = (self.0.now, self.record(name));
        if let (Some(installed), None) = (&mut record.installed, &record.target) {
            installed.ready_at.get_or_insert(Time(now));
        }
    }

    /// Passes over all, whose versions all become ready, for longer than any test's operators need.
    pub fn settle(&mut self) -> String {
        for _ in 0..20 {
            self.wait(5000);
            for name in Vec::from_iter(self.0.extensions.keys().cloned()) {
                self.become_ready(&name);
                self.pass(&name);
            }
        }
        self.state()
    }

    /// Such as `a 1, b 2, c -`.
    pub fn state(&self) -> String {
        let version = |name| Some(self.0.records.get(name)?.installed.as_ref()?.version.trim_end_matches(".0"));
        let all = self.0.extensions.keys().map(|name| format!("{name} {}", version(name).unwrap_or("-")));
        Vec::from_iter(all).join(", ")
    }

    /// What `name` would do now: `to 2.0.0`, `back to 1.0.0`, `keep`, or the reasons that block it.
    pub fn next(&self, name: &str) -> String {
        let decision = self.decide(name);
        match (decision.rollout(), decision.blockers()) {
            (Some(it), _) => format!("{}to {}", if it.is_rollback { "back " } else { "" }, it.revision.version),
            (None, []) => "keep".to_owned(),
            (None, blockers) => Vec::from_iter(blockers.iter().map(|it| it.reason.to_string())).join(" "),
        }
    }
}
