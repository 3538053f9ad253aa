//! Writes an Extension's status and its Events.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::json;

use super::{Pass, status};
use crate::api::{API_VERSION, Problem};
use crate::conditions;

const MAX_EVENT_MESSAGE: usize = 1024;

impl Pass<'_> {
    /// The one writer of the status. It writes only a change, and makes each new verdict an Event.
    pub(super) async fn write_status(&mut self) -> Result<(), Problem> {
        let status = json!(status::status(&self.extension, &self.record, &self.found, Timestamp::now()));
        let before = json!(self.extension.status);
        if status == before {
            return Ok(());
        }
        self.context.cluster.apply_status(&self.id(), status.clone()).await?;
        let verdict = |status: &serde_json::Value| {
            let ready = &status["conditions"][0];
            // Other messages can change with each retry.
            (
                ready["reason"].clone(),
                matches!(ready["reason"].as_str(), Some("Installed" | "Updating")).then(|| ready["message"].clone()),
            )
        };
        let is_news = verdict(&status) != verdict(&before);
        self.extension.status = serde_json::from_value(status).ok();
        let conditions = self.extension.status.as_ref().map(|status| status.conditions.as_slice()).unwrap_or_default();
        if let [ready, progressing, ..] = conditions
            && is_news
        {
            let kind = if ready.status == "True" || progressing.status == "True" { "Normal" } else { "Warning" };
            self.event(kind, &ready.reason, &ready.message).await;
        }
        Ok(())
    }

    /// Logs a step, and records it as an Event if the cluster lets it.
    pub(super) async fn event(&self, kind: &str, reason: &str, message: &str) {
        tracing::info!(extension = self.name, reason, "{}", ferry_report::printable(message));
        let (now, uid) = (Time(Timestamp::now()), self.extension.uid());
        let event = json!({
            "apiVersion": "v1", "kind": "Event",
            // Where Kubernetes keeps the Events of objects that have no namespace.
            "metadata": {"namespace": "default", "name": format!("{}.{:x}", self.name, now.0.as_nanosecond())},
            "involvedObject": {"apiVersion": API_VERSION, "kind": "Extension", "name": self.name, "uid": uid},
            "source": {"component": "ferry-installer"},
            "type": kind, "reason": reason, "message": conditions::cut(message, MAX_EVENT_MESSAGE),
            "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        });
        if let Err(error) = self.context.cluster.create(&event).await {
            tracing::warn!(extension = self.name, %error, "cannot record an Event");
        }
    }
}
