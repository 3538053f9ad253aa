//! Serving certificates for webhooks and API services.
//!
//! Each has an authority of its own, whose key is thrown away once it has signed. At a renewal the API server trusts
//! the old authority beside the new one, so pods of both generations serve.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferry_olm::json::{list, slot, text};
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use serde_json::{Value, json};

use crate::api::{ObjectId, Problem, Reason, short_hash};
use crate::decide::objects::pods::pod_template;

/// The installer's own Service, and the Secret with its certificate.
pub const OWN_SERVICE: &str = "ferry-catalogs";
pub const OWN_SECRET: &str = "ferry-catalogs-tls";

const LIFETIME: SignedDuration = SignedDuration::from_hours(730 * 24);
/// Half the lifetime, so that a cluster that was switched off for months wakes with a valid certificate.
const RENEW_AFTER: SignedDuration = SignedDuration::from_hours(365 * 24);
/// Clocks on the inside are often set by hand.
const BACKDATE: SignedDuration = SignedDuration::from_hours(24);

const RENEW_AT: &str = "ferry.airgap/renew-at";
/// On the Secret it shows that the data is as issued. On a pod template it restarts the pods at a renewal.
const FINGERPRINT: &str = "ferry.airgap/certificate";

/// A certificate that the rendered objects expect.
pub struct ServingCert<'a> {
    pub namespace: &'a str,
    pub service: &'a str,
    pub secret: &'a str,
}

impl ServingCert<'_> {
    pub fn secret_id(&self) -> ObjectId {
        ObjectId::new("v1", "Secret", Some(self.namespace), self.secret)
    }

    /// Adds the Secret to `objects` and makes the Service's clients trust it. Returns when it is due for renewal.
    ///
    /// The `live` Secret is kept unless it is due or was altered.
    pub fn provide(
        &self,
        objects: &mut Vec<Value>,
        live: Option<&Value>,
        now: Timestamp,
    ) -> Result<Timestamp, Problem> {
        let intact = live.filter(|live| live["metadata"]["annotations"][FINGERPRINT] == fingerprint(&live["data"]));
        let due = intact.and_then(|live| text(&live["metadata"]["annotations"][RENEW_AT]).parse::<Timestamp>().ok());
        let (mut data, due) = match (intact, due) {
            (Some(live), Some(due)) if now < due => (live["data"].clone(), due),
            _ => {
                let failed = |error| Problem::new(Reason::CertificateFailed, format!("cannot issue it: {error}"));
                let before = intact.map(|live| decode(&live["data"]["ca.crt"])).unwrap_or_default();
                let data = self.issue(&before, now).map_err(|error| failed(error).on(self.secret_id()))?;
                (data, Timestamp::from_second((now + RENEW_AFTER).as_second()).unwrap_or(now))
            }
        };
        // Under this name OLM gives the same certificates, and OpenShift Virtualization reads them there.
        data["olmCAKey"] = data["ca.crt"].clone();
        for object in objects.iter_mut() {
            self.trust(object, &data["ca.crt"]);
            let Some(template) = pod_template(object) else { continue };
            if list(&template["spec"]["volumes"]).iter().any(|volume| volume["secret"]["secretName"] == self.secret) {
                *slot(template, &["metadata", "annotations", FINGERPRINT]) = json!(fingerprint(&data));
            }
        }
        let annotations = json!({FINGERPRINT: fingerprint(&data), RENEW_AT: due.to_string()});
        objects.push(json!({
            "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "data": data,
            "metadata": {"namespace": self.namespace, "name": self.secret, "annotations": annotations},
        }));
        Ok(due)
    }

    fn issue(&self, trusted_before: &str, now: Timestamp) -> Result<Value, rcgen::Error> {
        let host = format!("{}.{}", self.service, self.namespace);
        let params = |names: Vec<String>, common_name: String| {
            let mut params = CertificateParams::new(names)?;
            let time = |at: Timestamp| rcgen::date_time_ymd(1970, 1, 1) + at.as_duration().unsigned_abs();
            (params.not_before, params.not_after) = (time(now - BACKDATE), time(now + LIFETIME));
            params.distinguished_name.push(DnType::CommonName, common_name);
            Ok::<_, rcgen::Error>(params)
        };
        let mut authority = params(Vec::new(), format!("ferry {}", now.as_millisecond()))?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let names = ["", ".svc", ".svc.cluster.local"].map(|suffix| format!("{host}{suffix}"));
        let mut server = params(names.to_vec(), self.service.to_owned())?;
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = server.signed_by(&key, &authority)?;

        let previous = trusted_before.split_inclusive("-----END CERTIFICATE-----\n").next().unwrap_or_default();
        Ok(json!({
            "tls.crt": STANDARD.encode(certificate.pem()),
            "tls.key": STANDARD.encode(key.serialize_pem()),
            "ca.crt": STANDARD.encode(authority.pem() + previous),
        }))
    }

    /// Sets `caBundle` wherever `object` has the API server call our Service.
    fn trust(&self, object: &mut Value, bundle: &Value) {
        let id = ObjectId::of(object);
        let clients: Vec<&mut Value> = match id.kind.as_str() {
            "CustomResourceDefinition" => {
                object.pointer_mut("/spec/conversion/webhook/clientConfig").into_iter().collect()
            }
            "APIService" => object.get_mut("spec").into_iter().collect(),
            "ValidatingWebhookConfiguration" | "MutatingWebhookConfiguration" => {
                let webhooks = object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten();
                webhooks.filter_map(|webhook| webhook.get_mut("clientConfig")).collect()
            }
            _ => Vec::new(),
        };
        for client in clients {
            if client["service"]["name"] == self.service && client["service"]["namespace"] == self.namespace {
                client["caBundle"] = bundle.clone();
            }
        }
    }
}

/// A warning if the Secret `live` has a certificate that should have been renewed by now.
pub fn overdue(live: &Value, on_record: Option<Timestamp>, now: Timestamp) -> Option<Problem> {
    let noted = text(&live["metadata"]["annotations"][RENEW_AT]).parse::<Timestamp>().ok()?;
    let due = on_record.map_or(noted, |it| it.min(noted));
    let message = format!(
        "its certificate has been due for renewal since {}, and expires a year after it fell due. The operator's \
         webhooks then fail. Unset spec.paused, or see to what else holds up changes.",
        due.strftime("%F")
    );
    (due <= now).then(|| Problem::new(Reason::CertificateDue, message).on(ObjectId::of(live)))
}

/// Leaves the key out, since pod templates are readable by more people than Secrets.
fn fingerprint(data: &Value) -> String {
    short_hash(&json!([data["tls.crt"], data["ca.crt"], data["tls.key"].is_string()]))
}

fn decode(value: &Value) -> String {
    String::from_utf8_lossy(&STANDARD.decode(text(value)).unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const CERT: ServingCert = ServingCert { namespace: "ops", service: "op-service", secret: "op-service-cert" };

    /// The webhook configuration, the Deployment and the Secret.
    fn provide(live: Option<&Value>, now: Timestamp) -> Vec<Value> {
        let client = |name| json!({"clientConfig": {"service": {"name": name, "namespace": "ops"}}});
        let mut objects = vec![
            json!({"kind": "MutatingWebhookConfiguration", "webhooks": [client("op-service"), client("other")]}),
            json!({"apiVersion": "apps/v1", "kind": "Deployment",
                "spec": {"template": {"spec": {"volumes": [{"secret": {"secretName": "op-service-cert"}}]}}}}),
        ];
        CERT.provide(&mut objects, live, now).unwrap();
        objects
    }

    #[test]
    fn a_certificate_is_kept_until_it_is_due_and_then_overlaps_with_the_next() {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let first = provide(None, now);
        assert_eq!(first[0]["webhooks"][0]["clientConfig"]["caBundle"], first[2]["data"]["ca.crt"]);
        assert_eq!(first[2]["data"]["olmCAKey"], first[2]["data"]["ca.crt"]);
        assert!(first[0]["webhooks"][1]["clientConfig"]["caBundle"].is_null());
        assert_eq!(provide(Some(&first[2]), now + BACKDATE), first);

        let second = provide(Some(&first[2]), now + RENEW_AFTER);
        assert_ne!(second[1], first[1], "the pods restart");
        let trusted = |objects: &[Value]| decode(&objects[2]["data"]["ca.crt"]);
        assert!(trusted(&second).ends_with(&trusted(&first)));
        let third = provide(Some(&second[2]), now + RENEW_AFTER * 2);
        assert_eq!(trusted(&third).matches("BEGIN CERTIFICATE").count(), 2);
    }

    #[test]
    fn an_altered_secret_is_not_trusted() {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let mut secret = provide(None, now).remove(2);
        secret["data"]["ca.crt"] = json!(STANDARD.encode("a stranger's authority"));
        assert!(!decode(&provide(Some(&secret), now)[2]["data"]["ca.crt"]).contains("stranger"));
    }
}
