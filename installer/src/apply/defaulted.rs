//! Fields that the API server has filled in, and that a new version excludes, as `Recreate` does `rollingUpdate`.
//!
//! An apply removes only what its manager owns. So the installer first makes them its own, which changes no value.

use ferry_olm::json::{entries, list, slot};
use serde_json::{Value, json};

use crate::api::{MANAGER, ObjectId};
use crate::cluster::{Cluster, Error};
use crate::decide::objects::managed;

/// The keys that lead to a field in `managedFields`.
pub type FieldPath = Vec<String>;

/// What stands in the way of a workload that is valid by itself, and whose dry run was refused for `fields`.
pub async fn in_the_way(cluster: &Cluster, object: &Value, fields: &[String]) -> Result<Vec<FieldPath>, Error> {
    let id = ObjectId::of(object);
    // Any other refusal of an update to these is for an immutable field.
    let is_workload = id.is_workload() || (id.group(), &*id.kind) == ("batch", "CronJob");
    let Some(live) = cluster.get::<Value>(&id).await?.filter(|_| is_workload) else { return Ok(Vec::new()) };
    let found = fields.iter().map(|field| beside(object, &live, field)).collect::<Option<Vec<_>>>();
    let Some(paths) = found else { return Ok(Vec::new()) };
    cluster.as_installer().dry_run_create(object).await.map(|()| paths.concat())
}

/// The field at fault and the defaults beside it, as far as only `live` has them. `None` if that is nothing.
fn beside(mut object: &Value, whole: &Value, field: &str) -> Option<Vec<FieldPath>> {
    let (parent, at_fault) = field.rsplit_once('.')?;
    let (mut live, mut path) = (whole, Vec::new());
    for step in parent.split(['.', '[']) {
        match step.strip_suffix(']') {
            Some(index) => {
                object = object.get(index.parse::<usize>().ok()?)?;
                live = list(live).iter().find(|item| item["name"] == object["name"])?;
                path.push(format!("k:{}", json!({"name": object["name"]})));
            }
            None => {
                (object, live) = (&object[step], live.get(step)?);
                path.push(format!("f:{step}"));
            }
        }
    }
    let paths = entries(live).filter(|(key, _)| object[key].is_null()).filter_map(|(key, _)| {
        let path = [&path[..], &[format!("f:{key}")]].concat();
        (key == at_fault || !managed::is_owned(whole, &path)).then_some(path)
    });
    Some(Vec::from_iter(paths)).filter(|paths| !paths.is_empty())
}

/// Makes the fields the installer's alone, so that its next apply removes them.
pub async fn take_over(writer: &Cluster, id: &ObjectId, paths: &[FieldPath]) -> Result<(), Error> {
    let Some(live) = writer.get::<Value>(id).await? else { return Ok(()) };
    let mut managers = list(&live["metadata"]["managedFields"]).to_vec();
    if !managers.iter().any(managed::is_ours) {
        managers.push(
            json!({"manager": MANAGER, "operation": "Apply", "apiVersion": id.api_version, "fieldsType": "FieldsV1"}),
        );
    }
    for (manager, path) in (0..managers.len()).flat_map(|at| paths.iter().map(move |path| (at, path))) {
        let (is_ours, Some((last, parent))) = (managed::is_ours(&managers[manager]), path.split_last()) else {
            continue;
        };
        let fields = &mut managers[manager]["fieldsV1"];
        if is_ours {
            *slot(fields, &Vec::from_iter(path.iter().map(String::as_str))) = json!({});
        } else if let Some(Value::Object(parent)) = parent.iter().try_fold(fields, |fields, key| fields.get_mut(key)) {
            parent.remove(last);
        }
    }
    let metadata = json!({"managedFields": managers, "resourceVersion": live["metadata"]["resourceVersion"]});
    writer.merge(id, &json!({"metadata": metadata})).await
}
