//! What an earlier release stored in a cluster opens whole.

use ferry_olm::crd_safety::{self, ResourceCheck};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::{self, Catalog, Extension, Installation};
use crate::apply::certificates::{OWN_SECRET, OWN_SERVICE, ServingCert};
use crate::registry::settings::DEFAULT_NAMESPACE;

fn sample(name: &str) -> Value {
    let path = ferry_testkit::repository_path(&format!("testdata/formats/cluster-v1/{name}.json"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Neither this program nor an API server with its CRDs drops or refuses any part of the sample.
fn open<T: DeserializeOwned + Serialize>(name: &str) -> T {
    let stored = sample(name);
    let object: T = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(json!(object), stored, "{name}");

    let crd = api::crds(None).into_iter().find(|crd| crd["spec"]["names"]["kind"] == stored["kind"]).unwrap();
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    assert_eq!(crd_safety::as_stored(schema, &stored), stored, "{name}");
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    assert_eq!(ResourceCheck::between("v1", &anything, schema).unwrap().faults(&stored), [""; 0], "{name}");
    object
}

#[test]
fn catalogs_extensions_and_records_lose_nothing() {
    open::<Catalog>("catalog");
    for name in ["notes", "store"] {
        open::<Extension>(&format!("extension-{name}"));
        open::<Installation>(&format!("installation-{name}"));
    }
}

#[test]
fn certificates_are_kept_until_they_are_due() {
    let at = |time: &str| time.parse::<Timestamp>().unwrap();
    let webhook = ServingCert { namespace: "acme", service: "notes-service", secret: "notes-service-cert" };
    let catalogs = ServingCert { namespace: DEFAULT_NAMESPACE, service: OWN_SERVICE, secret: OWN_SECRET };
    for (name, wanted) in [("webhook-tls", webhook), ("catalogs-tls", catalogs)] {
        let (stored, mut made) = (sample(name), Vec::new());
        assert_eq!(wanted.secret_id(), api::ObjectId::of(&stored));
        let due = wanted.provide(&mut made, Some(&stored), at("2027-06-01T00:00:00Z")).unwrap();
        for part in
            ["/type", "/data/ca.crt", "/data/tls.crt", "/data/tls.key", "/metadata/annotations/ferry.airgap~1renew-at"]
        {
            assert!(stored.pointer(part).is_some(), "{name} has {part}");
            assert_eq!(made[0].pointer(part), stored.pointer(part), "{name}");
        }
        wanted.provide(&mut made, Some(&stored), due).unwrap();
        assert_ne!(made[1]["data"]["tls.crt"], stored["data"]["tls.crt"]);
    }
}
