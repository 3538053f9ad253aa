//! Takes over the objects of an operator that OLM or Helm has installed.
//!
//! All is found from the labels on the live objects, and those that lead to the rest are changed last. So an adoption
//! that is cut short is finished by the next pass.

use std::collections::BTreeSet;

use ferry_olm::json::{list, text};
use kube::api::{ListParams, ObjectMeta};
use serde_json::{Map, Value, json};

use super::guard::{self, Cause};
use super::needs::{self, Need};
use super::write::Write;
use crate::api::{MANAGER, OWNER_LABEL, ObjectId, PACKAGE_ANNOTATION, Problem, annotation, label, owner_of};
use crate::cluster::{Cluster, Error};
use crate::decide::objects::owner::Owner;
use crate::decide::objects::phase::Phase;
use crate::decide::snapshot::Operator;
use crate::observe::olm::{V0, V0_OPERATOR, V0_OWNER, V1, V1_OWNER};

const RELEASE: &str = "meta.helm.sh/release-name";
const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const V0_OWNER_NAMESPACE: &str = "olm.owner.namespace";
const OLM_KINDS: [&str; 4] = ["ClusterServiceVersion", "OperatorCondition", "ClusterExtension", "ClusterObjectSet"];

const WEBHOOKS: (&str, &[&str]) =
    ("admissionregistration.k8s.io/v1", &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"]);
/// What OLM makes under names of its own. None of these kinds holds data.
const MADE_BY_OLM: [(&str, &[&str]); 6] = [
    WEBHOOKS,
    ("apps/v1", &["Deployment"]),
    ("v1", &["Service", "ServiceAccount"]),
    ("rbac.authorization.k8s.io/v1", &["Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"]),
    ("apiregistration.k8s.io/v1", &["APIService"]),
    ("cert-manager.io/v1", &["Certificate", "Issuer"]),
];

/// Says which objects an Extension with `spec.adopt` may take.
pub struct Adopter<'a> {
    pub owner: Owner<'a>,
    pub olm: &'a [Operator],
}

/// What an adoption changes, beside applying the bundle.
#[derive(Default)]
pub struct Adoption {
    /// OLM's and Helm's records of the operator, to be deleted with nothing that they own.
    pub records: Vec<ObjectId>,
    /// The objects that the bundle's own replace. They are taken over in order to be pruned.
    pub replaced: Vec<(ObjectId, ObjectMeta)>,
    /// The objects that the bundle has too.
    kept: Vec<(ObjectId, ObjectMeta)>,
}

impl Adopter<'_> {
    /// Whether the object is nobody's or this operator's. One that another operator shares is never taken.
    pub fn may_take(&self, live: &ObjectMeta) -> bool {
        let Owner { package, namespace, .. } = self.owner;
        let mut others = self.olm.iter().filter(|it| it.bundle.package != package || it.namespace != namespace);
        let is_of = |other: &Operator| {
            let is_named = |key| label(live, key) == Some(&other.id.name);
            is_named(V1_OWNER)
                || is_named(V0_OWNER) && label(live, V0_OWNER_NAMESPACE).is_none_or(|it| it == other.namespace)
                || label(live, &format!("{V0_OPERATOR}{}.{}", other.bundle.package, other.namespace)).is_some()
        };
        owner_of(live).is_none()
            && annotation(live, PACKAGE_ANNOTATION).is_none()
            && annotation(live, RELEASE_NAMESPACE).is_none_or(|it| it == namespace)
            && !others.any(is_of)
    }

    pub async fn survey(&self, cluster: &Cluster, writes: &[Write]) -> Result<Adoption, Error> {
        let kept = writes.iter().filter_map(|write| Some((write.id.clone(), write.live.clone()?)));
        let mut adoption = Adoption { kept: kept.filter(|(_, it)| self.may_take(it)).collect(), ..Adoption::default() };
        self.find_olm(cluster, &mut adoption).await?;
        self.find_helm(cluster, writes, &mut adoption).await?;
        // An operand may carry its operator's labels, but has another owner.
        let is_operand = |live: &ObjectMeta| {
            live.owner_references.iter().flatten().any(|parent| !OLM_KINDS.contains(&parent.kind.as_str()))
        };
        adoption.replaced.retain(|(id, live)| {
            self.may_take(live) && !is_operand(live) && !writes.iter().any(|write| write.id.key() == id.key())
        });
        Ok(adoption)
    }

    async fn find_olm(&self, cluster: &Cluster, adoption: &mut Adoption) -> Result<(), Error> {
        let Owner { package, namespace, .. } = self.owner;
        let running = self.olm.iter().filter(|it| it.bundle.package == package && it.namespace == namespace);
        let mut owners: BTreeSet<_> = running.map(|it| it.id.clone()).collect();
        for (_, live) in &adoption.kept {
            let csv = label(live, V0_OWNER).filter(|_| label(live, V0_OWNER_NAMESPACE) == Some(namespace));
            let csv = csv.filter(|_| label(live, "olm.owner.kind") == Some("ClusterServiceVersion"));
            owners.extend(csv.map(|name| ObjectId::new(V0, "ClusterServiceVersion", Some(namespace), name)));
            owners.extend(label(live, V1_OWNER).map(|name| ObjectId::new(V1, "ClusterExtension", None, name)));
        }
        // A Subscription goes first, or it would install the CSV again.
        let like = ObjectId::new(V0, "Subscription", Some(namespace), "");
        if cluster.served(&like).await?.is_some() {
            let all = cluster.list::<Value>(&like, &ListParams::default()).await?;
            let own = all.iter().filter(|it| it["spec"]["name"] == package);
            adoption.records.extend(own.map(|it| ObjectId { name: ObjectId::of(it).name, ..like.clone() }));
        }
        for owner in owners {
            let selector = match owner.namespace {
                Some(_) => format!("{V0_OWNER}={},{V0_OWNER_NAMESPACE}={namespace}", owner.name),
                None => format!("{V1_OWNER}={}", owner.name),
            };
            adoption.records.extend(cluster.metadata(&owner).await?.map(|_| owner.clone()));
            // A name too long for a label is on no object.
            if owner.name.len() <= 63 {
                let made = of_kinds(cluster, &MADE_BY_OLM, &selector).await?;
                // The Deployments lead to these, so they come first.
                for (deployment, _) in
                    made.iter().filter(|(id, _)| id.kind == "Deployment" && owner.namespace.is_some())
                {
                    let unlabelled = serving_rights(cluster, deployment).await?.into_iter();
                    adoption.replaced.extend(unlabelled.filter(|(id, _)| made.iter().all(|(it, _)| it != id)));
                }
                adoption.replaced.extend(made);
                let sets = of_kinds(cluster, &[(V1, &["ClusterObjectSet"])], &selector).await?;
                adoption.records.extend(sets.into_iter().map(|(id, _)| id));
            }
        }
        Ok(())
    }

    /// A chart may hold more than the operator. So only a Deployment that runs nothing but the operator's images is
    /// replaced, and the webhooks that call it.
    async fn find_helm(&self, cluster: &Cluster, writes: &[Write], adoption: &mut Adoption) -> Result<(), Error> {
        let (namespace, by_helm) = (self.owner.namespace, format!("{MANAGED_BY}=Helm"));
        // OLM v1 applies through Helm too.
        let release_of = |live: &ObjectMeta| {
            annotation(live, RELEASE)
                .filter(|_| label(live, V1_OWNER).is_none() && self.may_take(live))
                .map(String::from)
        };
        let mut releases: BTreeSet<_> = adoption.kept.iter().filter_map(|(_, live)| release_of(live)).collect();
        let ours: BTreeSet<_> = writes.iter().flat_map(|write| image_names(&write.object)).collect();
        let mut pods = Vec::new();
        let deployments = ObjectId::new("apps/v1", "Deployment", Some(namespace), "");
        for (id, live) in cluster.labelled(&deployments, &by_helm).await? {
            let (Some(release), Some(object)) = (release_of(&live), cluster.get::<Value>(&id).await?) else { continue };
            if image_names(&object).all(|name| ours.contains(name)) {
                pods.push(object["spec"]["template"]["metadata"]["labels"].clone());
                releases.insert(release);
                // Its webhooks are found through it, so it comes after them.
                adoption.replaced.push((id, live));
            }
        }
        for (id, live) in of_kinds(cluster, &[WEBHOOKS], &by_helm).await? {
            if release_of(&live).is_some_and(|it| releases.contains(&it)) && calls(cluster, &id, &pods).await? {
                adoption.replaced.insert(0, (id, live));
            }
        }
        for release in releases {
            let like = ObjectId::new("v1", "Secret", Some(namespace), "");
            let stored = cluster.labelled(&like, &format!("owner=helm,name={release}")).await?;
            adoption.records.extend(stored.into_iter().map(|(id, _)| id));
        }
        Ok(())
    }
}

/// The roles and bindings that OLM v0 makes for a Deployment with a certificate, which it marks with no owner's name.
async fn serving_rights(cluster: &Cluster, deployment: &ObjectId) -> Result<Vec<(ObjectId, ObjectMeta)>, Error> {
    let (service, home) = (format!("{}-service", deployment.name.replace('.', "-")), deployment.namespace.as_deref());
    let id = |kind, namespace, suffix| {
        ObjectId::new("rbac.authorization.k8s.io/v1", kind, namespace, &format!("{service}-{suffix}"))
    };
    let mut ids = Vec::new();
    for (binding, role) in [
        (id("RoleBinding", Some("kube-system"), "auth-reader"), None),
        (id("ClusterRoleBinding", None, "system:auth-delegator"), None),
        (id("RoleBinding", home, "cert"), Some(id("Role", home, "cert"))),
    ] {
        // An operator in another namespace may have a Deployment of the same name.
        let live = cluster.get::<Value>(&binding).await?;
        if live.is_some_and(|it| list(&it["subjects"]).iter().all(|subject| subject["namespace"].as_str() == home)) {
            ids.extend(role.into_iter().chain([binding]));
        }
    }
    let live = cluster.look_up(&Vec::from_iter(&ids)).await?;
    Ok(ids.into_iter().zip(live).filter_map(|(id, live)| Some((id, live?))).collect())
}

async fn of_kinds(
    cluster: &Cluster,
    kinds: &[(&str, &[&str])],
    selector: &str,
) -> Result<Vec<(ObjectId, ObjectMeta)>, Error> {
    let mut found = Vec::new();
    for (api_version, kinds) in kinds {
        for kind in *kinds {
            found.extend(cluster.labelled(&ObjectId::new(api_version, kind, None, ""), selector).await?);
        }
    }
    Ok(found)
}

/// The repository of each container's image without its host, which a mirror changes, cut to its last two parts.
fn image_names(workload: &Value) -> impl Iterator<Item = &str> {
    list(&workload["spec"]["template"]["spec"]["containers"]).iter().map(|container| {
        let name = text(&container["image"]).split('@').next().unwrap_or_default();
        let name = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(name, _)| name);
        name.rmatch_indices('/').nth(1).map_or(name, |(at, _)| &name[at + 1..])
    })
}

/// Whether a webhook configuration calls a Service that selects pods with one of these sets of labels.
async fn calls(cluster: &Cluster, configuration: &ObjectId, pods: &[Value]) -> Result<bool, Error> {
    let configuration = cluster.get::<Value>(configuration).await?.unwrap_or_default();
    for target in list(&configuration["webhooks"]).iter().map(|webhook| &webhook["clientConfig"]["service"]) {
        let Some(name) = target["name"].as_str() else { continue };
        let service = ObjectId::new("v1", "Service", target["namespace"].as_str(), name);
        let service = cluster.get::<Value>(&service).await?.unwrap_or_default();
        let Some(selector) = service["spec"]["selector"].as_object() else { continue };
        if pods.iter().any(|labels| selector.iter().all(|(key, value)| labels[key] == *value)) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Adoption {
    /// What it has done, unless there was nothing to adopt.
    pub fn summary(&self) -> Option<String> {
        let taken = ferry_report::count(self.kept.len() + self.replaced.len(), "object");
        match &self.records[..] {
            [] => (!self.kept.is_empty() || !self.replaced.is_empty()).then(|| format!("Took over {taken}")),
            records => Some(format!("Took over {taken}, and deleted {}", ferry_report::some_of(records, 5))),
        }
    }

    pub async fn needs(&self, cluster: &Cluster) -> Result<Vec<Need>, Error> {
        let mut needs = Vec::new();
        for id in &self.records {
            needs.extend(needs::to_use(cluster, id, &["delete"]).await?);
        }
        for (id, _) in &self.replaced {
            needs.extend(needs::to_use(cluster, id, &["patch", "delete"]).await?);
            if id.group() == ferry_olm::rights::RBAC
                && let Some(live) = cluster.get::<Value>(id).await?
            {
                needs.extend(needs::to_grant(cluster, &live, &cluster.require(id).await?.plural, &[]).await?);
            }
        }
        Ok(needs)
    }

    pub async fn carry_out(&self, cluster: &Cluster, extension: &str) -> Result<(), Problem> {
        for id in &self.records {
            guard::delete(cluster, id, Cause::Adopted).await.map_err(|error| error.on(id))?;
        }
        for (id, live) in self.replaced.iter().chain(&self.kept) {
            cluster.merge(id, &taking(id, live, extension)).await.map_err(|error| error.on(id))?;
        }
        Ok(())
    }
}

/// The patch that makes an object the Extension's, and hides it from the clean-up of OLM and the garbage collector.
fn taking(id: &ObjectId, live: &ObjectMeta, extension: &str) -> Value {
    let is_mark = |key: &&String| {
        ["olm.owner", "olm.managed", "olm.operatorframework.io/", V0_OPERATOR, "meta.helm.sh/"]
            .iter()
            .chain(&["cert-manager.io/inject-ca-from", "service.beta.openshift.io/inject-cabundle"])
            .any(|prefix| key.starts_with(prefix))
    };
    let [mut labels, annotations] = [&live.labels, &live.annotations].map(|all| {
        Map::from_iter(all.iter().flatten().map(|(key, _)| key).filter(is_mark).map(|key| (key.clone(), Value::Null)))
    });
    if label(live, MANAGED_BY) == Some("Helm") {
        labels.insert(MANAGED_BY.to_owned(), Value::Null);
    }
    labels.insert(OWNER_LABEL.to_owned(), json!(extension));
    let mut metadata = json!({"labels": labels, "annotations": annotations, "ownerReferences": null});
    // With all of its fields the installer's, the next apply drops those that the bundle lacks, such as OLM's volumes.
    if id.is_workload() || Phase::of(id) == Phase::Admission {
        let mut fields = json!({});
        for entry in live.managed_fields.iter().flatten().filter(|entry| entry.subresource.is_none()) {
            entry.fields_v1.iter().for_each(|theirs| unite(&mut fields, &theirs.0));
        }
        if let Some(fields) = fields.as_object_mut() {
            fields.remove("f:metadata");
        }
        metadata["managedFields"] = json!([{
            "manager": MANAGER, "operation": "Apply", "apiVersion": id.api_version,
            "fieldsType": "FieldsV1", "fieldsV1": fields,
        }]);
    }
    json!({"metadata": metadata})
}

fn unite(fields: &mut Value, more: &Value) {
    let Some(fields) = fields.as_object_mut() else { return };
    for (key, below) in more.as_object().into_iter().flatten() {
        unite(fields.entry(key).or_insert_with(|| json!({})), below);
    }
}
