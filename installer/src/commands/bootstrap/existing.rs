//! What is in the cluster already: an earlier bootstrap's settings, which stay, and an admin's objects.

use ferry_olm::json::text;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, note};
use serde_json::Value;

use super::Args;
use super::manifests::{ANONYMOUS_CATALOGS, NAME, NAME_LABEL, REQUIRE_SERVICE_ACCOUNT, Setup, has_flag, own_objects};
use super::ownership::{installed_in, is_ours};
use crate::api::ObjectId;
use crate::cluster::Cluster;
use crate::registry::settings::{CA_BUNDLE, DEFAULTS, PULL_SECRET, SIGNATURE_POLICY};
use crate::sync::each;

const UNREAD: &str = "cannot read the installer's objects";

pub struct Existing {
    installed_in: Option<String>,
    /// Those that have the name of one of the installer's objects, and its namespace.
    objects: Vec<Value>,
}

impl Existing {
    /// Reads the cluster, and gives `setup` each earlier setting that `args` do not name.
    pub async fn carry_over(cluster: &Cluster, args: &Args, setup: &mut Setup) -> Result<Self, Failure> {
        let installed_in = installed_in(cluster).await.or_fail(Exit::Failed, UNREAD)?;
        if let Some(earlier) = &installed_in {
            if args.namespace.as_ref().is_some_and(|asked| asked != earlier) {
                let message = format!("the installer is in namespace {earlier}, and its settings would stay behind");
                return Err(Failure::message(Exit::Usage, message)
                    .hint("leave out --namespace, or run `ferry-installer uninstall` first"));
            }
            setup.namespace.clone_from(earlier);
        }
        let mut ids = own_objects(&setup.namespace);
        ids.push(ObjectId::new("v1", "Namespace", None, &setup.namespace));
        let live = each(ids.iter().map(|id| cluster.get::<Value>(id)).collect()).await;
        let objects = live.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>();
        let existing = Self { installed_in, objects: objects.or_fail(Exit::Failed, UNREAD)? };

        setup.makes_namespace = existing.get("Namespace", &setup.namespace).is_none();
        setup.had_pull_secret = existing.pull_secret().is_some();
        setup.had_ca_bundle = existing.get("ConfigMap", CA_BUNDLE).is_some();
        if let (None, Some(defaults)) = (args.dest_tls_verify, existing.get("ConfigMap", DEFAULTS)) {
            let is_same_host = text(&defaults["data"]["mirror"]).split('/').next() == setup.mirror.split('/').next();
            setup.insecure = is_same_host && defaults["data"]["insecure"] == "true";
            if setup.insecure {
                note(
                    "The cluster still allows plain HTTP and unverified TLS to the registry; --dest-tls-verify ends that",
                );
            }
        }
        if let Some(live) = existing.get("Deployment", NAME).map(|it| &it["spec"]) {
            let has = |flag: &str| has_flag(live, flag);
            setup.require_service_account = args.require_service_account.unwrap_or(has(REQUIRE_SERVICE_ACCOUNT));
            setup.anonymous_catalogs = args.anonymous_catalogs.unwrap_or(has(ANONYMOUS_CATALOGS));
            // None at all is a pause.
            let replicas = live["replicas"].as_u64().filter(|count| *count > 0);
            setup.replicas = args.replicas.or(replicas.and_then(|it| it.try_into().ok())).unwrap_or(setup.replicas);
        }
        Ok(existing)
    }

    fn get(&self, kind: &str, name: &str) -> Option<&Value> {
        self.objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name)
    }

    pub fn pull_secret(&self) -> Option<&Value> {
        self.get("Secret", PULL_SECRET)
    }

    /// Refuses to overwrite what is not ferry's, and names each setting of ferry's that `setup` replaces.
    pub fn check_overwrites(&self, setup: &Setup) -> Result<(), Failure> {
        let (wanted, mut foreign, mut replaced) = (setup.objects(), Vec::new(), Vec::new());
        for live in self.objects.iter().filter(|it| it["kind"] != "Namespace") {
            let id = ObjectId::of(live);
            let is_setting = [DEFAULTS, PULL_SECRET, CA_BUNDLE, SIGNATURE_POLICY].contains(&id.name.as_str());
            if is_setting && wanted.iter().all(|it| ObjectId::of(it) != id || it["data"] == live["data"]) {
                continue;
            }
            if !is_ours(live, self.installed_in.as_deref()) {
                foreign.push(id.to_string());
            } else if is_setting {
                replaced.push(id);
            }
        }
        if !foreign.is_empty() {
            let finding = Finding::error(Code::NotFerrys, "the installer would overwrite what ferry did not make");
            return Err(Failure::new(Exit::Failed, finding.some_causes(foreign, 20))
                .hint(format!("delete each, or hand it to ferry with the label {NAME_LABEL}={NAME}")));
        }
        replaced.iter().for_each(|id| note(format_args!("The new settings replace those in {id}")));
        Ok(())
    }
}
