//! Who hears of a change to an Extension or to its record.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;

use kube::api::ObjectMeta;
use kube::runtime::reflector::{ObjectRef, Store};

use super::runner::Queue;
use crate::api::Extension;
use crate::sync::locked;

pub struct Peers {
    pub extensions: Store<Extension>,
    pub extension_queue: Queue,
    pub tenant_queue: Queue,
    /// For each Extension, those whose changes it wants to hear of.
    pub wanted: Mutex<HashMap<String, BTreeSet<String>>>,
}

impl Peers {
    /// Wakes each new one, since the tie is news to it too.
    pub fn set(&self, name: &str, peers: BTreeSet<String>) {
        let before = locked(&self.wanted).insert(name.to_owned(), peers.clone()).unwrap_or_default();
        peers.difference(&before).for_each(|other| self.extension_queue.wake(other));
    }

    /// Wakes the Extensions that dependencies tie to `name`.
    pub fn wake(&self, name: &str) {
        self.wake_tenants(name, self.extensions.get(&ObjectRef::new(name)).as_deref());
        let wanted = locked(&self.wanted);
        let interested = wanted.iter().filter(|(_, theirs)| theirs.contains(name)).map(|(other, _)| other);
        interested.chain(wanted.get(name).into_iter().flatten()).for_each(|other| self.extension_queue.wake(other));
    }

    pub fn forget(&self, name: &str) {
        self.wake(name);
        locked(&self.wanted).remove(name);
    }

    /// Takes in what the watch has seen. A write of the status or the finalizer calls for no pass.
    pub fn on_change(&self, name: &str, before: Option<&Extension>, now: Option<&Extension>) {
        self.wake_tenants(name, now.or(before));
        let identity = |it: &Extension| ObjectMeta { resource_version: None, finalizers: None, ..it.metadata.clone() };
        let has_status = now.and_then(|it| it.status.as_ref()).is_some_and(|it| !it.conditions.is_empty());
        if !has_status || before.map(identity) != now.map(identity) {
            self.extension_queue.wake(name);
            self.wake(name);
        }
    }

    /// The admission policy of a dependency names the accounts of its dependants.
    fn wake_tenants(&self, name: &str, extension: Option<&Extension>) {
        self.tenant_queue.wake(name);
        let dependencies = extension.iter().flat_map(|it| &it.status).flat_map(|status| &status.dependencies);
        dependencies.for_each(|dependency| self.tenant_queue.wake(dependency));
    }
}
