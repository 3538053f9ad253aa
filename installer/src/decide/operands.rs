//! The pods that an operator has created, and that cannot pull their images.

use ferry_oci::Reference;

use crate::api::{ObjectId, Problem, Reason, Record};

#[derive(Clone, Debug, PartialEq)]
pub struct StuckPod {
    pub id: ObjectId,
    pub account: String,
    pub image: String,
    /// Its owner, that one's owner and so on, each with the name that a CRD of its kind has.
    pub owners: Vec<(ObjectId, String)>,
}

impl StuckPod {
    /// The operator's own pods do not count, since its health tells of those.
    pub fn is_operand_of(&self, record: &Record) -> bool {
        let workload = self.owners.iter().map(|(id, _)| id).find(|id| id.kind != "ReplicaSet");
        if workload.is_some_and(|id| id.is_workload() && record.entry(id).is_some()) {
            return false;
        }
        let namespace = self.id.namespace.as_deref();
        let account = ObjectId::new("v1", "ServiceAccount", namespace, &self.account);
        let mut ties = self.owners.iter().flat_map(|(id, crd)| [id.clone(), ObjectId::crd(crd)]).chain([account]);
        let is_watched = record.watched.is_empty() || record.watched.iter().any(|it| Some(&**it) == namespace);
        ties.any(|id| record.entry(&id).is_some()) || is_watched && self.runs_an_image_of(record)
    }

    fn runs_an_image_of(&self, record: &Record) -> bool {
        let (Some(installed), Ok(image)) = (&record.installed, self.image.parse::<Reference>()) else { return false };
        let is_it =
            |name: &String| name.parse().is_ok_and(|name: Reference| name.or_latest() == image.clone().or_latest());
        installed.images.keys().any(is_it) || installed.mirrored_images().iter().any(is_it)
    }

    pub fn problem(&self) -> Problem {
        let (namespace, name) = (self.id.namespace.as_deref().unwrap_or_default(), &self.id.name);
        let message = format!(
            "this operand cannot pull {}. If the mirror lacks that, add it to the package's `operands`. Nodes need the \
             mirror rules for an original name, and the account {} needs the mirror's login if it has one; `kubectl \
             describe pod -n {namespace} {name}` shows the node's error.",
            self.image, self.account
        );
        Problem::new(Reason::ImagePullBackOff, message).on(&self.id)
    }
}
