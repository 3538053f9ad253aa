//! Finds out what runs when the record is lost or out of date. Where that cannot be told, nothing is touched.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;
use serde_json::Value;

use super::copies::{self, CLUSTER_HOLDER, NAMESPACE_HOLDERS};
use super::{Pass, consult, offer, step};
use crate::api::{Access, Entry, EntryState, Force, OWNER_LABEL, ObjectId, Problem, Record, Revision};
use crate::catalog::succession;
use crate::cluster::{Cluster, Error};
use crate::mirrors;
use crate::objects::{drift, each, health, look_up, olm, owner_of};
use crate::platform::operator_condition;
use crate::settings::Settings;

/// With the holders, the kinds that a bundle's objects usually have.
const OTHER_KINDS: [(&str, &[&str]); 6] = [
    ("apiextensions.k8s.io/v1", &["CustomResourceDefinition"]),
    ("v1", &["ConfigMap", "Secret"]),
    ("rbac.authorization.k8s.io/v1", &["RoleBinding", "ClusterRoleBinding"]),
    ("operators.coreos.com/v2", &["OperatorCondition"]),
    ("admissionregistration.k8s.io/v1", &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"]),
    ("apiregistration.k8s.io/v1", &["APIService"]),
];

type Found = Vec<(ObjectId, ObjectMeta)>;

fn lost(why: impl std::fmt::Display) -> Problem {
    Problem::new("RecordLost", format!("the operator is left as it is, since {why}"))
}

/// The problem of an Extension whose name labels the objects of another package.
fn of_another_package(record: &Record) -> Problem {
    let package = record.newest().map_or("", |newest| &newest.package);
    let advice = "Give this Extension another name, or first write one for that package and delete it";
    Problem::new("Clash", format!("{package} still runs under this Extension's name. {advice}."))
}

async fn labelled(cluster: &Cluster, name: &str, kinds: &[ObjectId]) -> Result<Found, Error> {
    let selector = format!("{OWNER_LABEL}={name}");
    let found = each(kinds.iter().map(|like| olm::labelled(cluster, like, &selector)).collect()).await;
    Ok(found.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
}

impl Pass<'_> {
    /// Makes the record say what runs, if it does not. Returns whether it had to.
    pub(super) async fn recover(&mut self) -> Result<bool, Problem> {
        let is_recovered = self.read_from_objects().await?;
        let (spec, ids) = (&self.extension.spec, self.record.inventory.iter().map(|entry| &entry.id));
        let namespaces =
            Vec::from_iter(ids.filter(|id| health::is_workload(id)).filter_map(|id| id.namespace.as_ref()));
        // A new Extension of the same name must not change what the old one could not.
        let is_moved = !self.has_finalizer() && spec.package.is_some() && !namespaces.contains(&&spec.namespace);
        match namespaces.first().filter(|_| is_moved) {
            Some(namespace) => {
                let advice = "Create this Extension again with that namespace";
                Err(Problem::new("Clash", format!("its operator runs in namespace {namespace}. {advice}.")))
            }
            None => Ok(is_recovered),
        }
    }

    async fn read_from_objects(&mut self) -> Result<bool, Problem> {
        let (cluster, spec) = (&self.context.cluster, &self.extension.spec);
        let is_others = self.record.is_of_another(spec);
        let is_missing = is_others || self.record.newest().is_none();
        if !is_missing && !self.copies.are_ahead(cluster, self.name, &spec.namespace, &self.record).await? {
            return Ok(false);
        }
        let in_namespace =
            NAMESPACE_HOLDERS.map(|(version, kind)| ObjectId::new(version, kind, Some(&spec.namespace), ""));
        let in_cluster = ObjectId::new(CLUSTER_HOLDER.0, CLUSTER_HOLDER.1, None, "");
        let found = labelled(cluster, self.name, &[&[in_cluster], &in_namespace[..]].concat()).await?;

        let mut copies = Vec::new();
        for (id, live) in &found {
            // Whoever may edit the namespace, or act as the Extension's account, could have written any other.
            let is_believed = id.namespace.is_none() && spec.service_account.is_none();
            copies.extend(copies::on(id, live).transpose()?.map(|copy| (is_believed, copy)));
        }
        let progress = |copy: &Record| (copy.newest().and_then(|it| it.begun_at.clone()), copy.target.is_none());
        let best = copies.into_iter().max_by_key(|(is_believed, copy)| (*is_believed, progress(copy)));
        if let Some((_, copy)) = best.as_ref().filter(|(_, copy)| copy.is_of_another(spec)) {
            return Err(of_another_package(copy));
        }
        let mut record = match best {
            Some((true, copy)) => copy,
            _ if !is_missing => {
                let advice = "If that was restored from a backup, delete it, and it is read from those objects";
                return Err(lost(format!("its objects are of a later version than its Installation. {advice}.")));
            }
            Some((false, copy)) => self.vetted(copy).await?,
            None if is_others && found.iter().any(|(id, _)| health::is_workload(id)) => {
                return Err(of_another_package(&self.record));
            }
            // What another package has left under this name stays listed, to be pruned.
            None if is_others => Record { inventory: self.record.inventory.clone(), ..Record::empty() },
            None => match self.identified(&found).await? {
                Some(record) => record,
                None => return Ok(false),
            },
        };
        let ids = Vec::from_iter(record.inventory.iter().map(|entry| &entry.id));
        let mut live = look_up(cluster, &ids).await?.into_iter();
        record.inventory.retain(|_| live.next().flatten().is_some_and(|live| owner_of(&live) == Some(self.name)));
        self.record = record;
        Ok(true)
    }

    /// `copy` with nothing in it that the Catalogs or `spec.bundle` do not vouch for.
    async fn vetted(&self, mut copy: Record) -> Result<Record, Problem> {
        let (cluster, spec) = (&self.context.cluster, &self.extension.spec);
        let repository = |image: &str| mirrors::parse(image).ok().map(|it| it.name());
        let direct = match &spec.bundle {
            Some(image) => {
                let settings = Settings::read(cluster, &self.context.namespace, &Access::default()).await?;
                Some((image, consult::default_access(&settings)))
            }
            None => None,
        };
        let vet = |revision: Revision| {
            if let Some((image, access)) = &direct {
                let is_same = repository(image)? == repository(&revision.image)?;
                return is_same.then(|| Revision { access: access.clone(), ..revision });
            }
            let mut catalogs = Vec::from_iter(&self.catalogs);
            let home = revision.catalog.as_ref().map(|name| succession::current(&self.catalogs, name));
            catalogs.sort_by_key(|(name, _)| home.as_ref() != Some(name));
            catalogs.into_iter().find_map(|(name, known)| {
                let bundles = known.content.as_ref()?.catalog.packages.get(spec.package.as_ref()?)?.bundles.values();
                bundles
                    .clone()
                    .find(|it| repository(&it.image).is_some_and(|it| Some(it) == repository(&revision.image)))?;
                // A made-up requirement would install any package.
                let known_properties = Vec::from_iter(bundles.flat_map(|it| it.all_properties()));
                let mut revision = revision.clone();
                revision.properties.retain(|it| {
                    it["type"] == "olm.package" || it["type"] == "olm.gvk" || known_properties.contains(it)
                });
                Some(Revision { catalog: Some(name.clone()), access: known.spec.access.clone(), ..revision })
            })
        };
        for place in [&mut copy.installed, &mut copy.target] {
            let Some(revision) = place.take() else { continue };
            let why = format!(
                "its Installation is gone and its objects name {}, which is not where a Catalog or spec.bundle has this \
                 package. Apply its Catalog, or restore the Installation.",
                revision.image
            );
            *place = Some(vet(revision).ok_or_else(|| lost(why))?);
        }
        copy.history = copy.history.into_iter().filter_map(vet).collect();
        Ok(copy)
    }

    /// The record of an operator that has no copy, by the name that its pods have for their bundle. `None` if nothing
    /// runs, or if the spec says which version does.
    async fn identified(&self, found: &Found) -> Result<Option<Record>, Problem> {
        let (cluster, spec) = (&self.context.cluster, &self.extension.spec);
        // One that only has the label is being handed over.
        let running = found.iter().find(|(id, live)| health::is_workload(id) && drift::owned_fields(live).is_some());
        let (Some((workload, _)), Some(package)) = (running, &spec.package) else { return Ok(None) };
        let workload = cluster.get::<Value>(workload).await?.unwrap_or_default();
        let name = operator_condition::name_in(&workload);
        let allowed = succession::allowed(&self.catalogs, &spec.catalogs);
        let revision = allowed.into_iter().find_map(|(catalog, known)| {
            let content = known.content.as_ref()?;
            let offered = content.catalog.packages.get(package)?;
            let bundle = offered.bundles.values().find(|it| Some(&*operator_condition::name_of(&it.name)) == name)?;
            let channels =
                offered.channels.values().filter(|it| offered.bundles_in(it).iter().any(|it| it.name == bundle.name));
            let channel = channels.min_by_key(|it| it.name != offered.default_channel);
            Some(Revision {
                catalog: Some(catalog.clone()),
                catalog_digest: Some(content.digest.to_string()),
                default_channel: channel.map(|it| it.name.clone()).filter(|_| spec.channels.is_empty()),
                access: known.spec.access.clone(),
                chosen_by: step::choice(spec),
                // A newer version may have run before it.
                keeps_crds: true,
                is_update: true,
                begun_at: Some(Time(Timestamp::now())),
                applied_at: Some(Time(Timestamp::now())),
                ..offer::revision_of(bundle)
            })
        });
        if revision.is_none() {
            if step::exact_version(spec).is_some() && (name.is_none() || spec.force.contains(&Force::UpgradeGraph)) {
                return Ok(None);
            }
            return Err(lost(format!(
                "its Installation is gone and no Catalog has {}. Mirror that version, or restore the Installation, or \
                 set spec.version to the version to install and add UpgradeGraph to spec.force.",
                name.unwrap_or("a bundle that its objects name")
            )));
        }
        let others = OTHER_KINDS.iter().flat_map(|(version, kinds)| kinds.iter().map(move |kind| (*version, *kind)));
        let kinds = others.chain(NAMESPACE_HOLDERS).chain([CLUSTER_HOLDER]);
        let kinds = Vec::from_iter(kinds.map(|(version, kind)| ObjectId::new(version, kind, None, "")));
        let applied = labelled(cluster, self.name, &kinds).await?.into_iter();
        let inventory = applied.filter_map(|(id, live)| {
            Some(Entry { id, state: EntryState::Applied, fields: Some(drift::owned_fields(&live)?) })
        });
        Ok(Some(Record { installed: revision, inventory: inventory.collect(), ..Record::empty() }))
    }
}
