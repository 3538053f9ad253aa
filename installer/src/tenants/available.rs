//! What a namespace is told of an Extension, and when.

use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use crate::api::{API_VERSION, AvailableSpec, AvailableStatus, Extension, Record};
use crate::conditions;

// Each namespace gets a copy, and etcd has to hold them all.
const MAX_DESCRIPTION: usize = 2 << 10;
const MAX_EXAMPLE_BYTES: usize = 32 << 10;

/// A change this small, such as one namespace's new label, does not wait behind the large ones.
pub const FEW_WRITES: usize = 4;
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const SHARE: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(100);

/// A hundred Extensions in a hundred namespaces are ten thousand writes, which must not slow the installs themselves.
/// So Extensions take turns, and while installs go on they get only a [`SHARE`] after each [`LONGEST_WAIT`].
#[derive(Default)]
pub struct Turns(Mutex<Option<Instant>>);

impl Turns {
    pub async fn take(&self, is_busy: impl Fn() -> bool) -> MutexGuard<'_, Option<Instant>> {
        let mut share_began = self.0.lock().await;
        if share_began.is_none_or(|began| began.elapsed() > SHARE) {
            let asked = Instant::now();
            while is_busy() && asked.elapsed() < LONGEST_WAIT {
                tokio::time::sleep(POLL).await;
            }
            *share_began = Some(Instant::now());
        }
        share_began
    }
}

/// The AvailableExtension, once a version is installed.
pub fn object(extension: &Extension, record: &Record) -> Option<Value> {
    let status = extension.status.as_ref().filter(|status| status.installed.is_some())?;
    let (installed, about) = (record.installed.as_ref()?, &status.presentation);
    let mut room = MAX_EXAMPLE_BYTES;
    let mut fits = |example: &Value| room.checked_sub(example.to_string().len()).map(|left| room = left).is_some();
    let spec = AvailableSpec {
        package: installed.package.clone(),
        version: installed.version.clone(),
        display_name: about.display_name.clone().unwrap_or_default(),
        description: conditions::cut(about.description.as_deref().unwrap_or_default(), MAX_DESCRIPTION),
        provided_apis: status.provided_apis.clone(),
        examples: about.examples.iter().filter(|example| fits(example)).cloned().collect(),
    };
    // An update that is blocked is no concern of tenants. Only an earlier release's status lacks Healthy.
    let health = ["Healthy", "Ready"].into_iter().find_map(|kind| conditions::find(&status.conditions, kind));
    let ready = health.map(|health| {
        let message = match health.status.as_str() {
            "True" => "The operator is running.",
            _ => "A cluster admin finds the details in the Extension of this name.",
        };
        Condition {
            type_: "Ready".to_owned(),
            message: message.to_owned(),
            observed_generation: None,
            ..health.clone()
        }
    });
    Some(json!({
        "apiVersion": API_VERSION, "kind": "AvailableExtension", "metadata": {"name": extension.name_any()},
        "spec": spec, "status": AvailableStatus { conditions: ready.into_iter().collect() },
    }))
}
