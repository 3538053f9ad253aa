//! Works out a change to one Extension's objects and judges it whole, before any of it is made.

use std::sync::Arc;

use ferry_oci::Digest;

use super::account::Account;
use super::adoption::{Adopter, Adoption};
use super::crds::options::CrdOptions;
use super::crds::transition::{self, Transition};
use super::desired::{self, Desired, Sources};
use super::needs::{self, Need};
use super::record::store::Records;
use super::write::Write;
use super::{objects, preflight, sharing, tenant_policies};
use crate::api::{
    EntryState, ExtensionSpec, FailedUpdate, ObjectId, Problem, Reason, Record, Removal, Revision, owner_of,
};
use crate::cluster::Cluster;
use crate::decide::mirrors;
use crate::decide::objects::managed::owned_fields;
use crate::decide::objects::owner::Owner;
use crate::decide::platform::Platform;
use crate::decide::snapshot::Operator;
use crate::decide::tenants::audience::Audience;
use crate::registry::bundles::{Bundles, Fetched};
use crate::registry::settings::Settings;

/// Why objects are applied.
#[derive(PartialEq)]
pub enum Purpose {
    /// Another version, with the update that it takes back.
    Move(Option<FailedUpdate>),
    /// The installed version from other inputs.
    Reconfigure,
    /// The same objects again. Those that wait for the operator follow once it is ready.
    Repair { is_ready: bool },
}

impl Purpose {
    pub fn is_repair(&self) -> bool {
        matches!(self, Self::Repair { .. })
    }

    fn is_ready(&self) -> bool {
        *self == Self::Repair { is_ready: true }
    }
}

/// The Extension that a change is for.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub name: &'a str,
    pub spec: &'a ExtensionSpec,
    pub record: &'a Record,
}

/// What changes are worked out from, for the controller and for `ferry-installer permissions` alike.
pub struct Planner<'a> {
    pub cluster: &'a Cluster,
    /// The installer's own.
    pub namespace: &'a str,
    pub platform: &'a Platform,
    pub records: &'a Records,
    pub bundles: &'a Bundles,
    pub olm: &'a [Operator],
    /// Namespaces that are missing now, but are created before the change.
    pub new_namespaces: &'a [String],
}

pub struct Change {
    pub revision: Revision,
    pub writes: Vec<Write>,
    pub adoption: Adoption,
    /// Its objects have become `writes`.
    pub desired: Desired,
    pub inputs: String,
    pub bundle: (Digest, Option<Arc<ferry_oci::Pack>>),
    /// What has to happen to the CRDs that exist, before the writes.
    pub transitions: Vec<Transition>,
    /// Whether it goes on to a version of the publisher's, rather than back or nowhere.
    pub is_update: bool,
}

impl Change {
    /// The CRDs that `record` has yet to apply.
    pub fn new_crds<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = &'a ObjectId> {
        let applied = record.objects(EntryState::Applied);
        let crds = self.writes.iter().map(|write| &write.id).filter(|id| id.is_crd());
        crds.filter(move |id| !applied.iter().any(|applied| applied.key() == id.key()))
    }
}

impl Planner<'_> {
    fn adopter<'a>(&'a self, target: Target<'_>, owner: Owner<'a>) -> Option<Adopter<'a>> {
        (target.spec.adopt && target.record.installed.is_none()).then_some(Adopter { owner, olm: self.olm })
    }

    pub fn is_looked_for(&self, spec: &ExtensionSpec, package: &str) -> bool {
        crate::decide::olm::is_looked_for(&self.records.all(), &spec.namespace, package)
    }

    /// What would be written. It changes nothing.
    pub async fn draft(
        &self,
        target: Target<'_>,
        mut revision: Revision,
        purpose: &Purpose,
    ) -> Result<Change, Vec<Problem>> {
        let (Target { name, spec, record }, cluster, platform) = (target, self.cluster, self.platform);
        let settings = Settings::read(cluster, self.namespace, &revision.access).await?;
        let registries = settings.registries()?;
        let Fetched { digest, bundle, copy } =
            self.bundles.read(name, &registries, &revision.mirrored_bundle()?).await?;
        revision.image = mirrors::parse(&revision.image)?.with_digest(digest).to_string();

        let (package, applied) = (revision.package.clone(), record.objects(EntryState::Applied));
        let owner = Owner { extension: name, package: &package, namespace: &spec.namespace, applied: &applied };
        let is_looked_for = self.is_looked_for(spec, &package);
        let sources = Sources { bundle, registries: &registries, settings: &settings, platform, is_looked_for };
        let mut desired = desired::objects(cluster, owner, spec, &mut revision, sources, !purpose.is_repair()).await?;
        let inputs = desired::inputs(spec, &revision, &settings, platform, is_looked_for);

        let (adopter, mut objects) = (self.adopter(target, owner), std::mem::take(&mut desired.objects));
        let is_taken = |id: &_| !self.records.others(name, id).is_empty();
        let renamed = preflight::rename_taken_webhooks(cluster, owner, adopter.as_ref(), &mut objects, is_taken).await;
        renamed.map_err(Problem::from)?;
        let mut writes = preflight::plan(cluster, owner, objects, purpose.is_ready()).await?;
        writes.iter_mut().for_each(|write| write.sharing.content = desired.contents.remove(&write.id));
        sharing::borrow(self.records, name, &mut writes);
        let adoption = match adopter {
            Some(adopter) => adopter.survey(cluster, &writes).await.map_err(Problem::from)?,
            None => Adoption::default(),
        };
        let is_update = matches!(purpose, Purpose::Move(_)) && (!revision.keeps_crds || revision.is_update);
        Ok(Change {
            revision,
            writes,
            adoption,
            desired,
            inputs,
            bundle: (digest, copy),
            transitions: Vec::new(),
            is_update,
        })
    }

    /// The rights that it takes to make `change`, to prune what it drops, and one day to remove the rest.
    pub async fn needs(&self, target: Target<'_>, change: &Change) -> Result<Vec<Need>, Problem> {
        let listed = target.record.inventory.iter().map(|entry| &entry.id);
        let dropped = Vec::from_iter(listed.filter(|id| !change.writes.iter().any(|it| it.id.key() == id.key())));
        let mut needs = needs::to_manage(self.cluster, &change.writes, target.spec.removal).await?;
        needs.extend(needs::to_remove(self.cluster, target.name, &dropped, Removal::KeepData).await?);
        needs.extend(change.adoption.needs(self.cluster).await?);
        Ok(needs)
    }

    /// A change that has passed all of its preflight but the dry run. It changes nothing.
    pub async fn check(
        &self,
        target: Target<'_>,
        revision: Revision,
        purpose: &Purpose,
    ) -> Result<Change, Vec<Problem>> {
        let (Target { name, spec, record }, cluster) = (target, self.cluster);
        let account = Account::of(cluster, spec);
        let mut problems = Vec::from_iter(account.absence(name).await.map_err(Problem::from)?);
        let mut watched = spec.watch_namespaces.clone();
        watched.retain(|it| !self.new_namespaces.contains(it));
        let watched = objects::require_watched(cluster, &watched, &spec.namespace).await;
        problems.extend(watched.err().into_iter().flatten());
        let mut change = match self.draft(target, revision, purpose).await {
            Ok(change) => change,
            Err(more) => return Err([problems, more].concat()),
        };

        let (package, applied) = (change.revision.package.clone(), record.objects(EntryState::Applied));
        let owner = Owner { extension: name, package: &package, namespace: &spec.namespace, applied: &applied };
        let clashes = preflight::clashes(cluster, owner, self.adopter(target, owner).as_ref(), &change.writes).await;
        let mut clashes = clashes.map_err(Problem::from)?;
        // An object that is shared stays as it is for the others, whoever has its label.
        for write in
            change.writes.iter().filter(|write| write.sharing.content.is_some() && write.state != EntryState::Skipped)
        {
            if let Some(refusal) = sharing::refusal(&write.claim(), &self.records.others(name, &write.id))
                .filter(|it| it.reason == Reason::Clash)
            {
                clashes.retain(|clash| clash.object != refusal.object);
                clashes.push(refusal);
            }
        }
        if let Some(csv) = change.desired.csv.as_ref().filter(|_| self.adopter(target, owner).is_none()) {
            clashes.extend(super::olm::csv::clash(cluster, csv).await.map_err(Problem::from)?);
        }
        // How a CRD would change says nothing while it is someone else's.
        let owns_all = clashes.is_empty();
        problems.extend(clashes);
        if account.is_limited() {
            problems.extend(account.lacks(name, &self.needs(target, &change).await?).await.map_err(Problem::from)?);
        }
        if !purpose.is_repair() {
            let (audience, crds) =
                (Audience::of(spec, &change.desired.watched), Vec::from_iter(change.new_crds(record)));
            problems.extend(tenant_policies::preflight((cluster, self.namespace), name, &audience, &crds).await.err());
        }
        if owns_all {
            problems.extend(self.plan_crds(target, &mut change, purpose).await);
        }
        if problems.is_empty() { Ok(change) } else { Err(problems) }
    }

    /// Fills in the transitions of the CRDs that `change` applies or drops, and returns what holds them.
    async fn plan_crds(&self, target: Target<'_>, change: &mut Change, purpose: &Purpose) -> Vec<Problem> {
        let (Target { name, spec, record }, revision) = (target, &change.revision);
        let options = CrdOptions::of(spec, revision);
        let is_move = matches!(purpose, Purpose::Move(_));

        let mut outcomes = Vec::new();
        for write in change.writes.iter_mut().filter(|write| write.id.is_crd()) {
            let Some(fields) = write.live.as_ref().map(owned_fields) else { continue };
            let is_as_applied = record.inventory.iter().any(|it| it.id == write.id && it.fields == fields);
            if is_move || options.goes_back || fields.is_none() || !is_as_applied {
                outcomes.push(transition::plan(self.cluster, write, options).await);
            }
        }
        let mut dropped = record.crds();
        dropped.retain(|id| is_move && !change.writes.iter().any(|write| write.id.key() == id.key()));
        match self.cluster.look_up(&dropped).await {
            Ok(live) => {
                for (id, _) in dropped.iter().zip(live).filter(|(_, it)| it.as_ref().and_then(owner_of) == Some(name)) {
                    outcomes.push(
                        transition::plan_keeping(self.cluster, id, CrdOptions { goes_back: false, ..options }).await,
                    );
                }
            }
            Err(error) => outcomes.push(Err(vec![error.into()])),
        }
        let mut problems = Vec::new();
        for outcome in outcomes {
            outcome.map_or_else(|more| problems.extend(more), |transition| change.transitions.extend(transition));
        }
        problems
    }
}
