//! The workloads that appear in a cluster.

use std::collections::{BTreeMap, BTreeSet};

use ferry_olm::json::{list, text};
use serde_json::Value;

use crate::api::OWNER_LABEL;
use crate::cluster::{Cluster, Error};
use crate::observe::images;

struct Workload {
    title: String,
    owner: Option<String>,
    is_operators_own: bool,
    images: Vec<String>,
}

#[derive(Default)]
pub struct Workloads {
    /// By UID.
    seen: BTreeMap<String, Workload>,
    before: BTreeSet<String>,
}

impl Workloads {
    /// Those that are there now do not count, nor what they create later.
    pub async fn from_now(cluster: &Cluster) -> Result<Self, Error> {
        let mut workloads = Self::default();
        workloads.look(cluster).await?;
        Ok(Self { before: workloads.seen.keys().cloned().collect(), ..workloads })
    }

    pub async fn look(&mut self, cluster: &Cluster) -> Result<(), Error> {
        let note = |kind: &str, metadata: &Value, pod: &Value| {
            let owner = list(&metadata["ownerReferences"]).iter().find(|it| it["controller"] == true);
            let workload = self.seen.entry(text(&metadata["uid"]).to_owned()).or_insert_with(|| Workload {
                title: format!("{kind}/{}", text(&metadata["name"])),
                owner: owner.map(|it| text(&it["uid"]).to_owned()),
                is_operators_own: metadata["labels"][OWNER_LABEL].is_string(),
                images: Vec::new(),
            });
            let new = Vec::from_iter(images::named_by(pod).filter(|image| !workload.images.contains(image)));
            workload.images.extend(new);
        };
        images::each_workload(cluster, note).await
    }

    /// Each new one with the topmost workload above it. What an operator's Deployment owns directly is an operand.
    fn new_ones(&self) -> impl Iterator<Item = (&Workload, &Workload)> {
        let above = |(_, it): &(&String, &Workload)| {
            let (uid, owner) = self.seen.get_key_value(it.owner.as_ref()?)?;
            let is_made_by_kubernetes = ["Pod/", "ReplicaSet/", "Job/"].iter().any(|kind| it.title.starts_with(kind));
            is_made_by_kubernetes.then_some((uid, owner))
        };
        self.seen.iter().filter_map(move |own| {
            let (uid, top) = std::iter::successors(Some(own), above).take(4).last()?;
            (!self.before.contains(uid)).then_some((own.1, top))
        })
    }

    /// Those that no bundle ships.
    pub fn operands(&self) -> BTreeSet<String> {
        self.new_ones().filter(|(_, top)| !top.is_operators_own).map(|(_, top)| top.title.clone()).collect()
    }

    /// Each image, with a workload that names it.
    pub fn images(&self) -> BTreeMap<String, String> {
        let named =
            self.new_ones().flat_map(|(own, top)| own.images.iter().map(|image| (image.clone(), top.title.clone())));
        BTreeSet::from_iter(named).into_iter().collect()
    }
}
