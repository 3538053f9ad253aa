//! The pods in an operator's objects.

use ferry_olm::json::edit_list;
use serde_json::Value;

use crate::api::ObjectId;

/// The pod template of a workload.
pub fn pod_template(object: &mut Value) -> Option<&mut Value> {
    let id = ObjectId::of(object);
    match (id.group(), id.kind.as_str()) {
        ("batch", "CronJob") => object.pointer_mut("/spec/jobTemplate/spec/template"),
        _ if id.is_workload() => object.pointer_mut("/spec/template"),
        _ => None,
    }
}

/// The pod specs of the workloads among `objects`.
pub fn pods(objects: &mut [Value]) -> impl Iterator<Item = &mut Value> {
    objects.iter_mut().filter_map(pod_template).filter_map(|template| template.get_mut("spec"))
}

pub fn containers(pod: &mut Value) -> impl Iterator<Item = &mut Value> {
    let lists = pod.as_object_mut().into_iter().flatten();
    let lists = lists.filter(|(key, _)| matches!(key.as_str(), "containers" | "initContainers"));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten()
}

/// Replaces the item of the same name in the list `key`, or appends it.
pub fn put(parent: &mut Value, key: &str, item: Value) {
    edit_list(parent, key, |all| match all.iter_mut().find(|other| other["name"] == item["name"]) {
        Some(other) => *other = item,
        None => all.push(item),
    });
}
