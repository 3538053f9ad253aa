//! The spec that an object has once a manifest is applied over it.

use json_patch::merge;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::api::{DEPENDENCY_LABEL, Extension, MANAGER, annotation};
use crate::decide::takeover::{self, LAST_APPLIED};

/// As with `kubectl apply`, a field that the manifest lacks goes only if an earlier manifest has set it.
pub fn spec(metadata: &ObjectMeta, mut live: Value, manifest: &Value) -> Value {
    match annotation(metadata, LAST_APPLIED).and_then(|it| serde_json::from_str::<Value>(it).ok()) {
        Some(earlier) => remove_dropped(&mut live, &earlier["spec"], manifest),
        None => {
            let entries = metadata.managed_fields.iter().flatten();
            let applied =
                entries.filter(|it| it.operation.as_deref() == Some("Apply") && it.manager.as_deref() != Some(MANAGER));
            applied.filter_map(|it| it.fields_v1.as_ref()).for_each(|it| remove_owned(&mut live, &it.0["f:spec"]));
        }
    }
    merge(&mut live, manifest);
    live
}

/// The same for an Extension. A manifest takes a dependency over.
pub fn extension(live: &Extension, manifest: &Value) -> serde_json::Result<Extension> {
    let mut applied = live.clone();
    applied.spec = serde_json::from_value(spec(&live.metadata, json!(live.spec), manifest))?;
    applied
        .metadata
        .annotations
        .get_or_insert_default()
        .insert(LAST_APPLIED.into(), json!({"spec": manifest}).to_string());
    applied.metadata.managed_fields = serde_json::from_value(json!([{"fieldsV1": {"f:spec": {}}}]))?;
    if let Some(patch) = takeover::hand_over(&applied) {
        let mut spec = json!(applied.spec);
        merge(&mut spec, &patch["spec"]);
        applied.spec = serde_json::from_value(spec)?;
        applied.metadata.labels.get_or_insert_default().remove(DEPENDENCY_LABEL);
    }
    Ok(applied)
}

/// Client-side apply removes a mapping whole, with what others have added to it.
fn remove_dropped(live: &mut Value, earlier: &Value, manifest: &Value) {
    let (Some(live), Some(earlier)) = (live.as_object_mut(), earlier.as_object()) else { return };
    for (key, earlier) in earlier {
        match (live.get_mut(key), manifest.get(key)) {
            (Some(live), Some(manifest)) => remove_dropped(live, earlier, manifest),
            _ => _ = live.remove(key),
        }
    }
}

/// Server-side apply removes single fields.
fn remove_owned(live: &mut Value, owned: &Value) {
    let Some(live) = live.as_object_mut() else { return };
    live.retain(|key, value| {
        let Some(owned) = owned.get(format!("f:{key}")) else { return true };
        remove_owned(value, owned);
        *owned != json!({}) && value.as_object().is_some_and(|rest| !rest.is_empty())
    });
}
