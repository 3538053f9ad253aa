//! The logins, CAs and policies in the installer's namespace, and the registry clients that are made from them.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferry_oci::{Digest, Reference};
use ferry_olm::json::text;
use ferry_registry::{Client, ErrorKind, Options, RemoteStore};
use ferry_report::Finding;
use ferry_trust::Policy;
use serde_json::Value;

use super::push_logins::{self, ALLOW_ANNOTATION, Refusal};
use crate::api::{Access, Mirror, ObjectId, Problem, Reason};
use crate::cluster::Cluster;
use crate::decide::mirrors::{self, ANY_HOST};

pub const DEFAULT_NAMESPACE: &str = "ferry-system";

// What `bootstrap` stores. Each may be missing.
pub const DEFAULTS: &str = "ferry-defaults";
pub const PULL_SECRET: &str = "ferry-pull-secret";
pub const CA_BUNDLE: &str = "ferry-ca-bundle";
pub const SIGNATURE_POLICY: &str = "ferry-signature-policy";

/// An [`Access`] with the objects that it names. Each is null if there is none.
pub struct Settings {
    insecure: Option<bool>,
    defaults: Value,
    pull_secret: Value,
    ca_bundle: Value,
    signature_policy: Value,
}

impl Settings {
    /// Reads them anew, so that a changed Secret takes effect at once. One that `access` names must exist.
    pub async fn read(cluster: &Cluster, namespace: &str, access: &Access) -> Result<Self, Problem> {
        let get = |kind, named: &Option<String>, default| {
            let (id, required) =
                (ObjectId::new("v1", kind, Some(namespace), named.as_deref().unwrap_or(default)), named.is_some());
            async move {
                match cluster.get::<Value>(&id).await.map_err(|error| error.on(&id))? {
                    None if required => {
                        Err(Problem::new(Reason::SettingMissing, "the Catalog names it, but it does not exist.").on(id))
                    }
                    found => Ok(found.unwrap_or_default()),
                }
            }
        };
        let (defaults, pull_secret, ca_bundle, signature_policy) = futures::try_join!(
            get("ConfigMap", &None, DEFAULTS),
            get("Secret", &access.pull_secret, PULL_SECRET),
            get("ConfigMap", &access.ca_bundle, CA_BUNDLE),
            get("ConfigMap", &access.signature_policy, SIGNATURE_POLICY),
        )?;
        Ok(Self { insecure: access.insecure, defaults, pull_secret, ca_bundle, signature_policy })
    }

    /// The rule that finds every image in the registry that `bootstrap` was given.
    pub fn default_mirror(&self) -> Option<Mirror> {
        let mirror = self.defaults["data"]["mirror"].as_str()?;
        Some(Mirror { source: ANY_HOST.to_owned(), mirror: mirror.to_owned() })
    }

    /// How the images of `spec.bundle` are reached.
    pub fn default_access(&self) -> Access {
        Access { mirrors: Vec::from_iter(self.default_mirror()), ..Access::default() }
    }

    /// The pull secret's Docker `config.json`.
    pub fn logins(&self) -> Result<Option<Value>, Problem> {
        (!self.pull_secret.is_null()).then(|| logins_of(&self.pull_secret)).transpose()
    }

    /// Refuses to let the pods of an operator with these mirrored `images` have a login that can push to one.
    pub async fn check_logins(&self, images: &[String]) -> Result<(), Problem> {
        let Some(logins) = self.logins()?.filter(|_| !push_logins::is_allowed(&self.pull_secret)) else {
            return Ok(());
        };
        let images = images.iter().map(|image| mirrors::parse(image)).collect::<Result<Vec<_>, _>>()?;
        let client = |image: &Reference, config: &Value| Ok(self.registries_with(Some(config))?.client(image).clone());
        let Err(refusal) = push_logins::check(&logins, &images, client).await else { return Ok(()) };
        let (reason, cause) = match &refusal {
            Refusal::CanPush { .. } => (Reason::PullSecretCanPush, String::new()),
            Refusal::Unknown { error, .. } => (Reason::RegistryError, format!(" ({error})")),
        };
        let message = format!(
            "{refusal}{cause}, and tenants could read the operator's copy. Store a login that can only pull. If the \
             registry has no such kind, annotate the Secret with {ALLOW_ANNOTATION}=true."
        );
        Err(Problem::new(reason, message).on(ObjectId::of(&self.pull_secret)))
    }

    /// Changes with the pull secret, and tells nothing of it.
    pub fn logins_version(&self) -> &str {
        text(&self.pull_secret["metadata"]["resourceVersion"])
    }

    pub fn policy(&self) -> Result<Option<Arc<Policy>>, Problem> {
        if self.signature_policy.is_null() {
            return Ok(None);
        }
        let invalid = |message| Problem::new(Reason::SettingInvalid, message).on(ObjectId::of(&self.signature_policy));
        let files: Vec<_> =
            self.signature_policy["data"].as_object().into_iter().flat_map(|data| data.values()).collect();
        let [document] = files[..] else {
            return Err(invalid(format!(
                "it has {} entries. Give it one: a policy that holds its public keys as text.",
                files.len()
            )));
        };
        let policy = Policy::from_document(text(document));
        policy
            .map(|policy| Some(Arc::new(policy)))
            .map_err(|failure| invalid(Vec::from_iter(failure.findings.iter().map(Finding::one_line)).join("; ")))
    }

    pub fn registries(&self) -> Result<Registries, Problem> {
        self.registries_with(self.logins()?.as_ref()).map_err(|error| {
            Problem::new(Reason::SettingInvalid, format!("the pull secret or CA bundle is unusable: {error}"))
        })
    }

    fn registries_with(&self, logins: Option<&Value>) -> Result<Registries, ferry_registry::Error> {
        let certificates =
            self.ca_bundle["data"].as_object().map(|files| Vec::from_iter(files.values().map(text)).join("\n"));
        let settings = ferry_registry::Settings::Explicit {
            docker_config: logins.map(|config| config.to_string().into_bytes()),
            ca_pem: certificates.map(String::into_bytes),
        };
        // The installer tries again by itself, and until then the status should say what is wrong.
        let client = |tls_verify| {
            Client::new(Options { tls_verify, settings: settings.clone(), retries: 1, ..Options::default() })
        };
        let lenient_host =
            self.default_mirror().filter(|_| self.insecure.is_none() && self.defaults["data"]["insecure"] == "true");
        Ok(Registries {
            usual: client(self.insecure.filter(|insecure| *insecure).map(|_| false))?,
            lenient: client(Some(false))?,
            lenient_host: lenient_host.map(|rule| rule.host().to_owned()),
        })
    }
}

/// The Docker `config.json` in a pull secret.
pub fn logins_of(secret: &Value) -> Result<Value, Problem> {
    let bytes = STANDARD.decode(text(&secret["data"][".dockerconfigjson"])).unwrap_or_default();
    serde_json::from_slice(&bytes).map_err(|_| {
        let message = "it has no JSON under .dockerconfigjson. Make it with `kubectl create secret docker-registry`.";
        Problem::new(Reason::SettingInvalid, message).on(ObjectId::of(secret))
    })
}

pub struct Registries {
    usual: Client,
    lenient: Client,
    /// The one registry that `bootstrap` was told not to verify.
    lenient_host: Option<String>,
}

impl Registries {
    pub fn client(&self, image: &Reference) -> &Client {
        if self.lenient_host.as_deref() == Some(image.host()) { &self.lenient } else { &self.usual }
    }

    pub async fn resolve(&self, image: &Reference) -> Result<Digest, Problem> {
        self.client(image).resolve(image).await.map_err(|error| registry_problem(image, &error))
    }

    /// A store for synchronous code to read `image` from.
    pub async fn store(&self, image: &Reference) -> Result<RemoteStore, Problem> {
        let published = self.published(image).await.map_err(|error| registry_problem(image, &error))?;
        Ok(self.client(image).store(image).with_manifest(published.manifest))
    }
}

/// A registry's error, with the advice that fits in a cluster.
pub fn registry_problem(image: &Reference, error: &ferry_registry::Error) -> Problem {
    let (reason, advice) = match error.kind() {
        ErrorKind::NotFound => (Reason::ImageNotMirrored, " Import an archive that has it."),
        ErrorKind::Denied => {
            (Reason::RegistryDenied, " Give `bootstrap` a --pull-secret, or set the Catalog's pullSecret.")
        }
        ErrorKind::Tls => {
            (Reason::RegistryNotTrusted, " Give `bootstrap` a --ca-file, or set the Catalog's caBundle or insecure.")
        }
        _ => (Reason::RegistryError, ""),
    };
    Problem::new(reason, format!("cannot read {image}: {}.{advice}", error.cause().trim_end_matches('.')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_of_an_earlier_bootstrap_still_apply() {
        let sample = include_str!("../../../testdata/formats/cluster-v1/defaults.json");
        let (defaults, none) = (serde_json::from_str(sample).unwrap(), || Value::Null);
        assert_eq!(ObjectId::of(&defaults), ObjectId::new("v1", "ConfigMap", Some(DEFAULT_NAMESPACE), DEFAULTS));
        let settings =
            Settings { insecure: None, defaults, pull_secret: none(), ca_bundle: none(), signature_policy: none() };
        assert_eq!(settings.default_mirror().unwrap().mirror, "127.0.0.1:5000/mirror");
        assert_eq!(settings.registries().unwrap().lenient_host.as_deref(), Some("127.0.0.1:5000"));
    }
}
