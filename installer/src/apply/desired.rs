//! From a version and a spec to the objects that should exist. It reads, and changes nothing.

use std::collections::BTreeMap;

use ferry_olm::bundle::Bundle;
use ferry_olm::facts::{self, BundleFacts};

use ferry_olm::render::{self, Options, Rendered};
use ferry_olm::{claims, images};
use ferry_report::Code;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::certificates::ServingCert;
use crate::api::{self, About, ExtensionSpec, ObjectId, Problem, Reason, Revision, short_hash};
use crate::cluster::Cluster;
use crate::decide::nodes::Node;
use crate::decide::objects::owner::Owner;
use crate::decide::objects::{edits, namespace, pull_secret};
use crate::decide::olm::{apis, csv};
use crate::decide::platform::Platform;
use crate::decide::{mirrors, spec};
use crate::observe::platform::nodes;
use crate::registry::settings::{Registries, Settings};
use crate::registry::{pins, signatures};
use crate::sync::blocking;

pub struct Desired {
    pub objects: Vec<Value>,
    /// The hash of each object that can be shared, from before anything of this cluster was added.
    pub contents: BTreeMap<ObjectId, String>,
    pub warnings: Vec<Problem>,
    pub about: About,

    /// The namespaces that the operator watches. Empty means all.
    pub watched: Vec<String>,
    /// When the first certificate is due.
    pub renew_at: Option<Timestamp>,
    /// The ClusterServiceVersion that describes it, if an operator may look for one.
    pub csv: Option<Value>,
}

/// What the objects are made from, beside the spec.
pub struct Sources<'a> {
    pub bundle: Bundle,
    pub registries: &'a Registries,
    pub settings: &'a Settings,
    pub platform: &'a Platform,
    /// Whether an operator that subscribes looks for its CSV.
    pub is_looked_for: bool,
}

/// Changes whenever [`objects`] would give something else, certificates aside.
pub fn inputs(
    spec: &ExtensionSpec,
    revision: &Revision,
    settings: &Settings,
    platform: &Platform,
    is_looked_for: bool,
) -> String {
    short_hash(&json!([
        env!("CARGO_PKG_VERSION"),
        revision.image,
        revision.access.mirrors,
        settings.logins_version(),
        spec::settings(spec),
        platform.fingerprint(),
        is_looked_for,
    ]))
}

/// With `judge`, it first pins `revision`'s images and holds them to the signature policy. A repair needs neither.
pub async fn objects(
    cluster: &Cluster,
    owner: Owner<'_>,
    spec: &ExtensionSpec,
    revision: &mut Revision,
    sources: Sources<'_>,
    judge: bool,
) -> Result<Desired, Vec<Problem>> {
    let Sources { bundle, registries, settings, platform, is_looked_for } = sources;
    let mut options = Options::new(&spec.namespace);
    options.watch.clone_from(&spec.watch_namespaces);
    options.config =
        serde_json::from_value(json!(spec.config)).map_err(|e| Problem::new(Reason::InvalidSpec, e.to_string()))?;
    let faults =
        Vec::from_iter(options.config.faults().into_iter().map(|fault| Problem::new(Reason::InvalidSpec, fault)));
    if !faults.is_empty() {
        return Err(faults);
    }

    let namespace = bundle.csv.as_ref().map(namespace::asked_for).unwrap_or_default();
    let about = About { olm: apis::used_by(&bundle), namespace, ..About::of(&bundle) };
    let mut csv = bundle.csv.as_ref().filter(|_| about.olm.reads_csvs || is_looked_for).map(csv::outline);
    let (rendered, facts) =
        blocking(move || (render::render(&bundle, &options), judge.then(|| BundleFacts::of(&bundle)))).await;
    let Rendered { mut objects, certificates, watched, .. } =
        rendered.map_err(|faults| api::problems(&Reason::DoesNotRender, &faults))?;
    patch(&mut objects, spec, revision)?;

    let kube = cluster.version().await.map_err(Problem::from)?;
    let warnings = match facts {
        Some(mut facts) => {
            // A patch can name more images.
            let mut added = if spec.patches.is_empty() { Vec::new() } else { images::find_in(&objects).found };
            added.retain(|image| {
                image.role.is_declared() && facts.images.iter().all(|it| it.spelling != image.spelling)
            });
            facts.images.extend(added);
            let nodes = async { Ok(nodes(cluster, &spec.config.node_selector.clone().unwrap_or_default()).await?) };
            admit(kube, registries, settings, revision, &facts, nodes).await?
        }
        None => Vec::new(),
    };
    let content = |object| Some((ObjectId::of(object), claims::shared_content(object)?.hex()[..16].to_owned()));
    let contents = objects.iter().filter_map(content).collect();
    objects.iter_mut().for_each(|object| drop(render::fit(object, kube)));
    pins::rewrite(revision, &mut objects)?;
    pins::rewrite(revision, csv.as_mut_slice())?;
    objects.iter_mut().for_each(edits::mark);
    let about = about.with_mirrored_examples(&objects);
    platform.provide(&mut objects, owner, spec, &about);

    if let Some(logins) = settings.logins()? {
        let images = revision.mirrored_images();
        let hosts: Vec<_> = images.iter().filter_map(|image| image.split('/').next()).collect();
        pull_secret::provide(&mut objects, owner, &logins, &hosts);
        for account in objects.iter_mut().filter(|object| pull_secret::is_account_with_logins(object)) {
            let id = ObjectId::of(account);
            let live = cluster.get::<Value>(&id).await.map_err(|error| error.on(&id))?;
            pull_secret::keep_others(account, &live.unwrap_or_default());
        }
    }
    let mut dues = Vec::new();
    for certificate in &certificates {
        let wanted = ServingCert {
            namespace: &certificate.namespace,
            service: &certificate.service,
            secret: &certificate.secret,
        };
        let live = cluster.get::<Value>(&wanted.secret_id()).await.map_err(|error| error.on(&wanted.secret_id()))?;
        dues.push(wanted.provide(&mut objects, live.as_ref(), Timestamp::now())?);
    }
    csv.iter_mut().for_each(|csv| csv::complete(csv, &objects, owner));
    Ok(Desired { objects, contents, warnings, about, watched, renew_at: dues.into_iter().min(), csv })
}

/// Lists each of `spec.patches` that does not apply.
fn patch(objects: &mut [Value], spec: &ExtensionSpec, revision: &Revision) -> Result<(), Vec<Problem>> {
    let apply = |(at, patch): (usize, &api::Patch)| {
        let read = serde_json::from_value::<render::Patch>(json!(patch)).map_err(|error| error.to_string());
        let fault = read.and_then(|patch| patch.apply(objects)).err()?;
        let message = format!("spec.patches[{at}] does not fit {} {}: {fault}.", revision.package, revision.version);
        Some(Problem::new(Reason::PatchFailed, message))
    };
    let problems = Vec::from_iter(spec.patches.iter().enumerate().filter_map(apply));
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}

/// Lists all that keeps a version out of this cluster, or else its warnings.
async fn admit(
    kube: Option<facts::Release>,
    registries: &Registries,
    settings: &Settings,
    revision: &mut Revision,
    facts: &BundleFacts,
    nodes: impl Future<Output = Result<Vec<Node>, Problem>>,
) -> Result<Vec<Problem>, Vec<Problem>> {
    let (mut faults, mut warnings) = (api::problems(&Reason::DoesNotRender, &facts.faults), Vec::new());
    for caution in facts.cautions(&facts::Cluster { kube, openshift: None }) {
        match caution.code {
            Code::KubeTooOld => faults.push(Problem::new(Reason::KubernetesTooOld, caution.one_line())),
            Code::FieldTooNew => warnings.push(Problem::new(Reason::MadeForNewerKubernetes, caution.one_line())),
            Code::MayNeedOlm => warnings.push(Problem::new(Reason::MayNeedOLM, caution.one_line())),
            Code::ImageAssembled => warnings.push(Problem::new(Reason::OperandsUnknown, caution.one_line())),
            _ => warnings.push(Problem::new(Reason::MadeForOlderKubernetes, caution.one_line())),
        }
    }
    let own = mirrors::parse(&revision.image)?.name();
    let listed = revision.images.keys().filter_map(|name| mirrors::parse(name).ok()).filter(|it| it.name() != own);
    // Only a catalog can tell that the config has settled it.
    if revision.catalog.is_some() && facts.hides_operands(listed) {
        let message = "operands unknown: it may create workloads, and names no image for them. Give its `operands` in the \
                       mirror's config; `ferry-installer rehearse` finds them.";
        warnings.push(Problem::new(Reason::OperandsUnknown, message));
    }
    let has_pins = !revision.images.is_empty();
    match pins::pin(registries, revision, &facts.images, nodes).await {
        Ok(lacking) if faults.is_empty() => warnings.extend(lacking),
        Ok(_) => return Err(faults),
        Err(lacking) => return Err([lacking, faults].concat()),
    }
    settings.check_logins(&revision.mirrored_images()).await?;
    if let Some(policy) = settings.policy()? {
        // What ferry's own catalog leaves unpinned, the config has left out on purpose.
        let lacking = facts.images.iter().filter(|image| !has_pins && image.role.is_declared());
        let lacking = lacking.filter(|image| !revision.images.contains_key(&image.spelling));
        let mut refusals = Vec::from_iter(lacking.filter_map(|image| signatures::unseen(&policy, &image.reference)));
        let judged = signatures::check(policy, registries, &pins::subjects(revision)?).await;
        refusals.splice(..0, judged.err().into_iter().flatten());
        if !refusals.is_empty() {
            return Err(refusals);
        }
    }
    Ok(warnings)
}
