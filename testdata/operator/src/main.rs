//! A small real operator: it keeps one Deployment running for each `Greeter`.

use std::env;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

/// For a bundle that names none, as many real operators have it.
const DEFAULT_OPERAND: &str = "registry.example.com/greeter/greeter:1.0.0";

struct Context {
    client: Client,
    kind: ApiResource,
    operand_image: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let operand_image = env::var("RELATED_IMAGE_GREETER").unwrap_or(DEFAULT_OPERAND.to_owned());
    let client = Client::try_default().await?;
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("greeter.example.com", "v1", "Greeter"));
    let (greeters, deployments) = match env::var("WATCH_NAMESPACE").unwrap_or_default().as_str() {
        "" => (Api::all_with(client.clone(), &kind), Api::<Deployment>::all(client.clone())),
        one => (Api::namespaced_with(client.clone(), one, &kind), Api::namespaced(client.clone(), one)),
    };
    let retry = |_, _: &kube::Error, _| Action::requeue(Duration::from_secs(2));
    let controller = Controller::new_with(greeters, Config::default(), kind.clone())
        .owns(deployments, Config::default())
        .run(reconcile, retry, Arc::new(Context { client, kind, operand_image }))
        .for_each(async |result| match result {
            Ok((greeter, _)) => println!("reconciled {greeter}"),
            Err(error) => eprintln!("{error:?}"),
        });
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        () = controller => {}
        _ = terminate.recv() => {}
    }
    Ok(())
}

async fn reconcile(greeter: Arc<DynamicObject>, context: Arc<Context>) -> kube::Result<Action> {
    let deployments = Api::<Deployment>::namespaced(context.client.clone(), &greeter.namespace().unwrap_or_default());
    let patch = Patch::Apply(deployment(&greeter, &context));
    deployments.patch(&greeter.name_any(), &PatchParams::apply("greeter-operator").force(), &patch).await?;
    Ok(Action::await_change())
}

fn deployment(greeter: &DynamicObject, context: &Context) -> Value {
    let spec = &greeter.data["spec"];
    let labels = json!({"greeter": greeter.name_any()});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": greeter.name_any(), "ownerReferences": [greeter.controller_owner_ref(&context.kind)]},
        "spec": {
            "replicas": spec["replicas"].as_u64().unwrap_or(1),
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {
                    "terminationGracePeriodSeconds": 1,
                    "containers": [{
                        "name": "greeter",
                        "image": context.operand_image,
                        "args": [spec["greeting"].as_str().unwrap_or("Hello"), spec["name"]],
                    }],
                },
            },
        },
    })
}
