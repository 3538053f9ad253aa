//! What to believe of a running operator whose record is lost or out of date.
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::catalogs::{self, Catalogs};
use super::mirrors;
use super::objects::operator_condition;
use super::record::revision_of;
use super::spec::{self, exact_version};
use crate::api::{Access, Extension, ExtensionSpec, Force, Problem, Reason, Record, Revision};

pub fn lost(why: impl std::fmt::Display) -> Problem {
    Problem::new(Reason::RecordLost, format!("the operator is left as it is, since {why}"))
}

/// The problem of an Extension whose name labels the objects of another package.
pub fn of_another_package(record: &Record) -> Problem {
    let package = record.newest().map_or("", |newest| &newest.package);
    let advice = "Give this Extension another name, or first write one for that package and delete it";
    Problem::new(Reason::Clash, format!("{package} still runs under this Extension's name. {advice}."))
}

/// A new Extension of the same name must not change what the old one could not.
pub fn check_namespace(extension: &Extension, record: &Record) -> Result<(), Problem> {
    let (spec, ids) = (&extension.spec, record.inventory.iter().map(|entry| &entry.id));
    let namespaces = Vec::from_iter(ids.filter(|id| id.is_workload()).filter_map(|id| id.namespace.as_ref()));
    let is_moved = !extension.has_finalizer() && spec.package.is_some() && !namespaces.contains(&&spec.namespace);
    namespaces.first().filter(|_| is_moved).map_or(Ok(()), |namespace| {
        let advice = "Create this Extension again with that namespace";
        Err(Problem::new(Reason::Clash, format!("its operator runs in namespace {namespace}. {advice}.")))
    })
}

/// `copy` with nothing in it that the Catalogs or `spec.bundle` do not vouch for. `access` is that of `spec.bundle`.
pub fn vetted(mut copy: Record, spec: &ExtensionSpec, catalogs: &Catalogs, access: &Access) -> Result<Record, Problem> {
    let repository = |image: &str| mirrors::parse(image).ok().map(|it| it.name());
    let vet = |revision: Revision| {
        if let Some(image) = &spec.bundle {
            let is_same = repository(image)? == repository(&revision.image)?;
            return is_same.then(|| Revision { access: access.clone(), ..revision });
        }
        let mut preferred = Vec::from_iter(catalogs);
        let home = revision.catalog.as_ref().map(|name| catalogs::current(catalogs, name));
        preferred.sort_by_key(|(name, _)| home.as_ref() != Some(name));
        preferred.into_iter().find_map(|(name, known)| {
            let bundles = known.content.as_ref()?.catalog.packages.get(spec.package.as_ref()?)?.bundles.values();
            bundles
                .clone()
                .find(|it| repository(&it.image).is_some_and(|it| Some(it) == repository(&revision.image)))?;
            // A made-up requirement would install any package.
            let known_properties = Vec::from_iter(bundles.flat_map(|it| it.all_properties()));
            let mut revision = revision.clone();
            revision
                .properties
                .retain(|it| it["type"] == "olm.package" || it["type"] == "olm.gvk" || known_properties.contains(it));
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

/// The version of an operator that has no copy, by the `name` that its pods have for their bundle. `None` if the spec
/// says which version runs.
pub fn identified(
    name: Option<&str>,
    spec: &ExtensionSpec,
    catalogs: &Catalogs,
    now: Timestamp,
) -> Result<Option<Revision>, Problem> {
    let allowed = catalogs::allowed(catalogs, &spec.catalogs);
    let revision = allowed.into_iter().find_map(|(catalog, known)| {
        let content = known.content.as_ref()?;
        let offered = content.catalog.packages.get(spec.package.as_ref()?)?;
        let bundle = offered.bundles.values().find(|it| Some(&*operator_condition::name_of(&it.name)) == name)?;
        let channels =
            offered.channels.values().filter(|it| offered.bundles_in(it).iter().any(|it| it.name == bundle.name));
        let channel = channels.min_by_key(|it| it.name != offered.default_channel);
        Some(Revision {
            catalog: Some(catalog.clone()),
            catalog_digest: Some(content.digest.to_string()),
            default_channel: channel.map(|it| it.name.clone()).filter(|_| spec.channels.is_empty()),
            access: known.spec.access.clone(),
            chosen_by: spec::choice(spec),
            // A newer version may have run before it.
            keeps_crds: true,
            is_update: true,
            begun_at: Some(Time(now)),
            applied_at: Some(Time(now)),
            ..revision_of(bundle)
        })
    });
    if revision.is_some()
        || exact_version(spec).is_some() && (name.is_none() || spec.force.contains(&Force::UpgradeGraph))
    {
        return Ok(revision);
    }
    Err(lost(format!(
        "its Installation is gone and no Catalog has {}. Mirror that version, or restore the Installation, or set \
         spec.version to the version to install and add UpgradeGraph to spec.force.",
        name.unwrap_or("a bundle that its objects name")
    )))
}
