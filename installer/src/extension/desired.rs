//! From a version and a spec to the objects that should exist. It reads, and changes nothing.

use ferry_oci::{Digest, Reference};
use ferry_olm::bundle::{self, Bundle};
use ferry_olm::facts::{self, BundleFacts};
use ferry_olm::images::{find, find_in};
use ferry_olm::render::{self, Options, Rendered};
use ferry_report::Finding;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::images;
use crate::api::{ExtensionSpec, Problem, Revision};
use crate::cluster::Cluster;
use crate::objects::certificates::Wanted;
use crate::objects::{Owner, pull_secret, short_hash};
use crate::settings::{Registries, Settings, registry_problem};
use crate::{mirrors, signatures};

pub struct Desired {
    pub objects: Vec<Value>,
    pub warnings: Vec<Problem>,
    /// When the first certificate is due.
    pub renew_at: Option<Timestamp>,
}

/// Changes whenever [`objects`] would give something else, certificates aside.
pub fn inputs(spec: &ExtensionSpec, revision: &Revision, settings: &Settings) -> String {
    short_hash(&json!([
        env!("CARGO_PKG_VERSION"),
        revision.image,
        revision.access.mirrors,
        settings.logins_version(),
        spec.namespace,
        spec.watch_namespaces,
        spec.config,
    ]))
}

/// With `judge`, it first pins `revision`'s images and holds them to the signature policy. A repair needs neither.
pub async fn objects(
    cluster: &Cluster,
    owner: Owner<'_>,
    spec: &ExtensionSpec,
    revision: &mut Revision,
    settings: &Settings,
    judge: bool,
) -> Result<Desired, Vec<Problem>> {
    let registries = settings.registries()?;
    let (digest, bundle) = read_bundle(&registries, &revision.mirrored_bundle()?).await?;
    revision.image = mirrors::parse(&revision.image)?.with_digest(digest).to_string();
    let mut options = Options::new(&spec.namespace);
    options.watch.clone_from(&spec.watch_namespaces);
    options.config =
        serde_json::from_value(json!(spec.config)).map_err(|e| Problem::new("InvalidSpec", e.to_string()))?;
    let kube = cluster.version().await.map_err(Problem::from)?.parse().ok();
    let (rendered, found, cautions) = crate::blocking(move || {
        let rendered = render::render(&bundle, &options)?;
        // The admin's own variables are not the bundle's, and stay as they are written.
        let mut found = find(&bundle);
        let used = find_in(&rendered.objects).found;
        found.found.retain(|image| image.role.is_declared() || used.iter().any(|it| it.spelling == image.spelling));
        Ok((rendered, found, BundleFacts::of(&bundle).cautions(&facts::Cluster { kube, openshift: None })))
    })
    .await
    .map_err(|findings: Vec<Finding>| problems("DoesNotRender", &findings))?;
    let Rendered { mut objects, certificates, .. } = rendered;

    let coded =
        |code: &str| Vec::from_iter(cautions.iter().filter(|caution| caution.code == code).map(Finding::one_line));
    let mut warnings = Vec::from_iter(coded("may-need-olm").into_iter().map(|text| Problem::new("MayNeedOLM", text)));
    if judge {
        let mut faults = problems("DoesNotRender", &found.findings);
        faults.extend(coded("kube-too-old").into_iter().map(|text| Problem::new("KubernetesTooOld", text)));
        match images::pin(&registries, revision, &found.found).await {
            Ok(lacking) if faults.is_empty() => warnings.extend(lacking),
            Ok(_) => return Err(faults),
            Err(lacking) => return Err([lacking, faults].concat()),
        }
        if let Some(policy) = settings.policy()? {
            signatures::check(policy, &registries, &images::subjects(revision)?).await?;
        }
    }
    images::rewrite(revision, &mut objects)?;

    if let Some(logins) = settings.logins()? {
        let images = revision.mirrored_images();
        let hosts: Vec<_> = images.iter().filter_map(|image| image.split('/').next()).collect();
        pull_secret::provide(&mut objects, owner, &logins, &hosts);
    }
    let mut dues = Vec::new();
    for certificate in &certificates {
        let wanted =
            Wanted { namespace: &certificate.namespace, service: &certificate.service, secret: &certificate.secret };
        let live = cluster.get::<Value>(&wanted.secret_id()).await.map_err(|error| error.on(&wanted.secret_id()))?;
        dues.push(wanted.provide(&mut objects, live.as_ref(), Timestamp::now())?);
    }
    Ok(Desired { objects, warnings, renew_at: dues.into_iter().min() })
}

/// Fetches a bundle, and tells the digest that `image` stands for.
pub async fn read_bundle(registries: &Registries, image: &Reference) -> Result<(Digest, Bundle), Vec<Problem>> {
    let digest = match image.digest() {
        Some(digest) => digest,
        None => registries.client(image).resolve(image).await.map_err(|error| registry_problem(image, &error))?,
    };
    let store = registries.store(&image.with_digest(digest)).await?;
    match crate::blocking(move || Bundle::read_image(&store, &digest)).await {
        Ok(bundle) => Ok((digest, bundle)),
        Err(faults) if faults.iter().any(|fault| fault.code == bundle::UNREADABLE) => {
            Err(problems("RegistryError", &faults))
        }
        Err(faults) => Err(problems("BundleInvalid", &faults)),
    }
}

pub fn problems(reason: &str, findings: &[Finding]) -> Vec<Problem> {
    findings
        .iter()
        .filter(|finding| finding.is_error())
        .map(|finding| Problem::new(reason, finding.one_line()))
        .collect()
}
