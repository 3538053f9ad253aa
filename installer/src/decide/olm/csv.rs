//! The ClusterServiceVersion that describes an operator to itself, and to the operators that have subscribed to it.

use ferry_olm::bundle::Csv;
use ferry_olm::json::{entries, list, slot, text};
use ferry_olm::render::PROPERTIES_ANNOTATION;

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::apis::CSV;
use crate::api::{
    DESCRIBES_LABEL, ExtensionStatus, MADE_ANNOTATION, ObjectId, Problem, Reason, as_written, conditions, short_hash,
};
use crate::decide::objects::operator_condition::name_of;
use crate::decide::objects::owner::Owner;

const DEPLOYMENTS: &str = "/spec/install/spec/deployments";
/// OLM takes a CSV for a copy if this annotation names another namespace, and neither installs nor resolves a copy.
/// It deletes only those that also have the label `olm.copiedFrom`. No namespace can have this name.
const AS_COPY: (&str, &str) = ("olm.operatorNamespace", "ferry.airgap");
/// The replicas of each Deployment as they were made, which tells an edit from a change of the Extension.
const REPLICAS: &str = "ferry.airgap/replicas";

/// What of a bundle's CSV is shown. A reader's cache fails on any CSV with a field of a wrong type, so each is built.
pub fn outline(csv: &Csv) -> Value {
    let spec = csv.spec();
    let strings = |from: &Value, keys: &[&str]| {
        let present = keys.iter().filter(|key| !from[**key].is_null());
        Value::from_iter(present.map(|key| (*key, as_written(&from[*key]))))
    };
    let apis = |all: &[Value]| Vec::from_iter(all.iter().map(|it| strings(it, &["name", "group", "version", "kind"])));
    let modes = Vec::from_iter(csv.install_modes().into_iter().map(|mode| json!({"type": mode, "supported": true})));
    let labels =
        entries(&csv.value["metadata"]["labels"]).filter(|(key, value)| value.is_string() && !key.starts_with("olm."));
    let holders = |all: &[Value]| {
        let rule = |rule: &Value| {
            let texts = |key: &str| Vec::from_iter(list(&rule[key]).iter().map(as_written));
            Value::from_iter(
                ["apiGroups", "resources", "resourceNames", "nonResourceURLs", "verbs"].map(|key| (key, texts(key))),
            )
        };
        let holder = |it: &Value| json!({"serviceAccountName": text(&it["serviceAccountName"]), "rules": Vec::from_iter(list(&it["rules"]).iter().map(rule))});
        Vec::from_iter(all.iter().map(holder))
    };
    let deployments = Vec::from_iter(csv.deployments().iter().map(|it| json!({"name": it["name"]})));
    let related = Vec::from_iter(
        list(&spec["relatedImages"]).iter().map(|it| json!({"name": text(&it["name"]), "image": text(&it["image"])})),
    );
    let mut object = CSV.object("", &name_of(csv.name()));
    object["metadata"]["labels"] = Map::from_iter(labels.map(|(key, value)| (key.clone(), value.clone()))).into();
    let annotations = entries(&csv.value["metadata"]["annotations"])
        .filter(|(_, value)| value.as_str().is_some_and(|it| it.len() <= 1024));
    object["metadata"]["annotations"] =
        Map::from_iter(annotations.map(|(key, value)| (key.clone(), value.clone()))).into();
    object["spec"] = json!({
        "displayName": text(&spec["displayName"]),
        "version": ferry_olm::range::parse_lenient_version(csv.version()).map_or("0.0.0".to_owned(), |it| it.to_string()),
        "provider": strings(&spec["provider"], &["name", "url"]),
        "installModes": modes,
        "customresourcedefinitions": {"owned": apis(csv.owned_crds()), "required": apis(csv.required_crds())},
        "relatedImages": related,
        "install": {"strategy": "deployment", "spec": {
            "deployments": deployments,
            "permissions": holders(csv.permissions()), "clusterPermissions": holders(csv.cluster_permissions()),
        }},
    });
    object
}

/// Fills an [`outline`] in from the objects that are applied.
pub fn complete(csv: &mut Value, objects: &[Value], Owner { extension, package, namespace, .. }: Owner) {
    let (mut replicas, mut annotations) = (Map::new(), Map::new());
    for entry in csv.pointer_mut(DEPLOYMENTS).and_then(Value::as_array_mut).into_iter().flatten() {
        let id = ObjectId::new("apps/v1", "Deployment", Some(namespace), text(&entry["name"]));
        let Some(deployment) = objects.iter().find(|object| ObjectId::of(object) == id) else { continue };
        let mut spec = deployment["spec"].clone();
        // The pods have the CSV's own annotations, with their images rewritten.
        let inherited =
            slot(&mut spec, &["template", "metadata"]).as_object_mut().and_then(|it| it.remove("annotations"));
        let inherited = inherited.iter().flat_map(entries).filter(|(key, _)| {
            ["alm-examples", "containerImage", "olm.targetNamespaces", PROPERTIES_ANNOTATION].contains(&key.as_str())
        });
        annotations.extend(inherited.map(|(key, value)| (key.clone(), value.clone())));
        spec["replicas"] = json!(spec["replicas"].as_i64().unwrap_or(1));
        replicas.insert(id.name, spec["replicas"].clone());
        entry["spec"] = spec;
    }
    let metadata = &mut csv["metadata"];
    metadata["namespace"] = json!(namespace);
    metadata["labels"][DESCRIBES_LABEL] = json!(extension);
    metadata["labels"][super::apis::operator_label(package, namespace)] = json!("");
    annotations
        .extend([(AS_COPY.0.to_owned(), json!(AS_COPY.1)), (REPLICAS.to_owned(), json!(json!(replicas).to_string()))]);
    annotations.into_iter().for_each(|(key, value)| metadata["annotations"][key] = value);
    csv["metadata"]["annotations"][MADE_ANNOTATION] = json!(short_hash(csv));
}

fn deployments(csv: &Value) -> &[Value] {
    csv.pointer(DEPLOYMENTS).map_or(&[], list)
}

pub fn has_deployment(csv: &Value, id: &ObjectId) -> bool {
    id.kind == "Deployment"
        && id.namespace == ObjectId::of(csv).namespace
        && deployments(csv).iter().any(|it| it["name"] == *id.name)
}

fn made_replicas(csv: &Value) -> Value {
    serde_json::from_str(text(&csv["metadata"]["annotations"][REPLICAS])).unwrap_or_default()
}

/// The replicas that someone has set in `live`, by Deployment.
pub fn edited_replicas(live: &Value) -> Map<String, Value> {
    let made = made_replicas(live);
    let set = deployments(live).iter().map(|it| (text(&it["name"]).to_owned(), it["spec"]["replicas"].clone()));
    set.filter(|(name, replicas)| replicas.is_u64() && !made[name].is_null() && made[name] != *replicas).collect()
}

/// Changes whenever the Deployments have to be applied again for `live`.
pub fn fingerprint(live: &Value) -> String {
    let metadata = &live["metadata"];
    short_hash(&json!([metadata["uid"], metadata["annotations"][AS_COPY.0], edited_replicas(live)]))
}

/// `made` with what others have added to `live`, unless `live` is that already.
pub fn renewed(made: &Value, live: &Value) -> Option<Value> {
    let differs = |key: &str| made["metadata"]["annotations"][key] != live["metadata"]["annotations"][key];
    if !differs(MADE_ANNOTATION) && !differs(AS_COPY.0) {
        return None;
    }
    let mut next = json!({"apiVersion": made["apiVersion"], "kind": made["kind"], "metadata": live["metadata"], "spec": made["spec"]});
    for part in ["labels", "annotations"] {
        for (key, value) in entries(&made["metadata"][part]) {
            let is_ours =
                ["ferry.airgap/", "olm.", "alm-examples", "containerImage"].iter().any(|it| key.starts_with(it));
            let place = slot(&mut next, &["metadata", part, key]);
            if is_ours || place.is_null() {
                place.clone_from(value);
            }
        }
    }
    if live["spec"]["replaces"].is_string() {
        next["spec"]["replaces"] = live["spec"]["replaces"].clone();
    }
    let (edited, before) = (edited_replicas(live), made_replicas(live));
    for entry in next.pointer_mut(DEPLOYMENTS).and_then(Value::as_array_mut).into_iter().flatten() {
        let name = text(&entry["name"]).to_owned();
        if let Some(replicas) = edited.get(&name).filter(|_| before[&name] == entry["spec"]["replicas"]) {
            entry["spec"]["replicas"] = replicas.clone();
        }
    }
    Some(next)
}

/// What the status says of the edits to `live`. `running` are its Deployments.
pub fn notices(live: &Value, running: &[Value]) -> Vec<Problem> {
    let scaled =
        edited_replicas(live).into_iter().map(|(name, count)| format!("it sets the replicas of {name} to {count}."));
    let is_ignored = |entry: &&Value| {
        let deployment = running.iter().find(|it| it["metadata"]["name"] == entry["name"]);
        deployment.is_some_and(|it| !is_within(&entry["spec"]["template"]["spec"], &it["spec"]["template"]["spec"]))
    };
    let ignored = deployments(live).iter().filter(is_ignored).map(|entry| {
        format!(
            "the edit of the pods of {} has no effect: only replicas are followed. Use spec.patches.",
            text(&entry["name"])
        )
    });
    scaled.chain(ignored).map(|message| Problem::new(Reason::Edited, message).on(ObjectId::of(live))).collect()
}

/// Whether `whole` has all that `part` says. Go's encoder adds empty values, and the API server respells quantities.
fn is_within(part: &Value, whole: &Value) -> bool {
    match part {
        Value::Object(fields) => {
            let mut compared =
                fields.iter().filter(|(key, _)| !["resources", "sizeLimit", "divisor"].contains(&key.as_str()));
            compared.all(|(key, value)| is_within(value, &whole[key]))
        }
        Value::Array(items) => items.iter().all(|item| list(whole).iter().any(|it| is_within(item, it))),
        _ => part == whole || [json!(null), json!(""), json!(false), json!(0)].contains(part),
    }
}

/// The status that follows from the Extension's, unless `live` has it.
pub fn status(live: &Value, extension: &ExtensionStatus, now: Timestamp) -> Option<Value> {
    let healthy = conditions::find(&extension.conditions, "Healthy")?;
    let (phase, reason, message) = match (&*healthy.status, healthy.reason == Reason::TimedOut.to_string()) {
        ("True", _) => ("Succeeded", "InstallSucceeded", "ferry runs this operator"),
        (_, true) => ("Failed", "InstallCheckFailed", "see the status of its Extension"),
        _ => ("Installing", "InstallWaiting", "see the status of its Extension"),
    };
    let now = now.strftime("%FT%TZ").to_string();
    (live["status"]["phase"] != phase || live["status"]["reason"] != reason).then(|| {
        let mut status = json!({"phase": phase, "reason": reason, "message": message, "lastUpdateTime": now, "lastTransitionTime": now});
        // ACM reads only these.
        status["conditions"] = json!([status]);
        status
    })
}
