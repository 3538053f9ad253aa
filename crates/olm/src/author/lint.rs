//! What is wrong with a bundle, and what its author could do better.

use ferry_report::{Code, Finding, some_of};
use serde_json::Value;

use super::entry::{CHANNELS_ANNOTATION, Entry};
use crate::bundle::{Bundle, Csv, InstallMode};
use crate::facts::{BundleFacts, Cluster, MAX_OPENSHIFT_VERSION, Release};
use crate::images::Role;
use crate::json::{self, list, text, texts};
use crate::render::kinds;

/// Errors keep the bundle from installing or from entering a catalog. Published bundles have all of the warnings.
pub fn validate(bundle: &Bundle, cluster: &Cluster) -> Vec<Finding> {
    let facts = BundleFacts::of(bundle);
    let cautions = facts.cautions(cluster).into_iter().filter(|caution| caution.code != Code::ImageAssembled).collect();
    let mut findings = [facts.faults.clone(), facts.warnings.clone(), cautions].concat();
    let Some(csv) = &bundle.csv else { return findings };
    findings.extend(Entry::of(bundle, "example.com/bundle:1").err().into_iter().flatten());
    let least = facts.min_kube_version.iter().map(|it| ("minKubeVersion", "has no effect", it));
    let limits = facts
        .max_openshift_versions
        .iter()
        .map(|it| (MAX_OPENSHIFT_VERSION, "blocks every minor update of OpenShift", it));
    for (field, effect, version) in least.chain(limits) {
        if let Err(error) = version.parse::<Release>() {
            findings.push(Finding::warning(Code::VersionInvalid, format!("`{field}` {effect}")).caused_by(&error));
        }
    }
    if !bundle.annotations.contains_key(CHANNELS_ANNOTATION) {
        let finding = Finding::warning(Code::NoChannels, "the bundle names no channel, so it goes into `stable`");
        findings.push(finding.hint(format!("set `{CHANNELS_ANNOTATION}` in `metadata/annotations.yaml`")));
    }
    let unlisted = facts.images.iter().filter(|image| image.role == Role::Variable);
    let lists = [
        (Code::CrdMismatch, "the CSV and the CRDs disagree", crd_mismatches(bundle, csv)),
        (Code::ExampleInvalid, "`alm-examples` would mislead users", example_faults(csv)),
        (Code::OlmRefuses, "ferry installs this bundle, but OLM may not", unportable(bundle, csv)),
        (
            Code::ImageUnlisted,
            "`relatedImages` lacks images that the operator runs, so other mirror tools miss them",
            unlisted.map(|image| image.spelling.clone()).collect(),
        ),
    ];
    let lists = lists.into_iter().filter(|(.., causes)| !causes.is_empty());
    findings.extend(lists.map(|(code, message, causes)| Finding { causes, ..Finding::warning(code, message) }));
    findings
}

fn crd_mismatches(bundle: &Bundle, csv: &Csv) -> Vec<String> {
    let mut causes = Vec::new();
    for crd in bundle.crds() {
        let (name, spec) = (json::name(crd), &crd["spec"]);
        let owned: Vec<_> = csv.owned_crds().iter().filter(|owned| owned["name"] == name).collect();
        if owned.is_empty() {
            causes.push(format!("`{name}` is shipped but not listed as owned"));
        }
        let has = |version: &Value| {
            spec["version"] == *version || list(&spec["versions"]).iter().any(|v| v["name"] == *version)
        };
        let lacking: Vec<_> = owned.iter().map(|owned| &owned["version"]).filter(|version| !has(version)).collect();
        if !lacking.is_empty() {
            causes.push(format!("`{name}` is owned in version {}, which it does not have", some_of(lacking, 5)));
        }
        let is_served = csv.webhooks().iter().any(|webhook| texts(&webhook["conversionCRDs"]).any(|crd| crd == name));
        if spec["conversion"]["strategy"] == "Webhook" && !is_served {
            causes.push(format!(
                "`{name}` converts through a webhook that `webhookdefinitions` lacks, so it gets no certificate"
            ));
        }
    }
    causes
}

fn example_faults(csv: &Csv) -> Vec<String> {
    let Some(examples) = csv.annotation("alm-examples").filter(|examples| !examples.trim().is_empty()) else {
        return Vec::new();
    };
    let is_provided = |example: &&Value| {
        csv.owned_crds().iter().chain(csv.owned_api_services()).any(|api| api["kind"] == example["kind"])
    };
    match serde_json::from_str::<Vec<Value>>(examples) {
        Ok(examples) => {
            let foreign = examples.iter().filter(|example| !is_provided(example));
            foreign.map(|example| format!("{} is of no API that the operator provides", json::label(example))).collect()
        }
        Err(error) => vec![format!("it is not a JSON list: {error}")],
    }
}

fn unportable(bundle: &Bundle, csv: &Csv) -> Vec<String> {
    let refused =
        bundle.objects.iter().filter(|object| !kinds::named(json::kind(&object.value)).is_some_and(|kind| kind.in_olm));
    let mut causes: Vec<_> =
        refused.map(|object| format!("OLM takes no {} (`{}`)", json::kind(&object.value), object.file)).collect();
    let converts = csv.webhooks().iter().any(|webhook| text(&webhook["type"]) == "ConversionWebhook");
    if converts && csv.install_modes() != [InstallMode::AllNamespaces] {
        causes.push("with a conversion webhook, OLM wants AllNamespaces to be the only install mode".to_owned());
    }
    causes
}
