//! `ferry-installer bootstrap`.

mod args;
mod existing;
pub mod image;
pub mod manifests;
pub mod ownership;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use ferry_oci::Platform;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, note};
use ferry_trust::Policy;
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::api::{self, ObjectId, Problem, label};
use crate::apply::objects;
use crate::cluster::Cluster;
use crate::commands::common::{connect, print_yaml};
use crate::observe::workloads;
use crate::registry::push_logins::{self, ALLOW_ANNOTATION, Refusal};
use crate::registry::settings::{self, DEFAULT_NAMESPACE};
use existing::Existing;
use manifests::Setup;

pub use args::Args;

pub async fn run(args: Args) -> Result<(), Failure> {
    let site = args.registry.clone();
    let (mirror, destination) = (site.to_string(), image::name_in(&site)?);
    let timeout = api::duration("--timeout", Some(&args.timeout), Duration::ZERO);
    let timeout = timeout.map_err(|problem| Failure::message(Exit::Usage, problem.message))?;
    let mut images = vec![destination.clone()];
    if let Some(image) = &args.image {
        images.push(image.parse().or_fail(Exit::Usage, format!("--image `{image}` is no image name"))?);
    }
    let policy = Policy::from_flags(args.policy.as_deref(), args.trusted_root.as_deref())?;
    ferry_report::emit(policy.iter().flat_map(Policy::warnings));
    let mut setup = Setup {
        namespace: args.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE).to_owned(),
        makes_namespace: args.namespace.as_deref().is_none_or(|name| name == DEFAULT_NAMESPACE),
        image: args.image.clone().unwrap_or_default(),
        architecture: args.image.is_none().then(|| Platform::host().architecture),
        mirror,
        insecure: args.dest_tls_verify == Some(false),
        ca_bundle: args.ca_file.as_deref().map(read_certificates).transpose()?,
        pull_secret: args.pull_secret.as_deref().map(read_logins).transpose()?,
        allow_push_login: args.allow_push_login,
        had_pull_secret: false,
        had_ca_bundle: false,
        policy: policy.as_ref().map(Policy::to_document),
        replicas: args.replicas.unwrap_or(2),
        kube: args.kube_version,
        require_service_account: args.require_service_account.unwrap_or(false),
        anonymous_catalogs: args.anonymous_catalogs.unwrap_or(false),
    };
    let pusher = image::Pusher::new(&setup, args.dest_tls_verify, args.authfile.clone())?;

    let cluster = if args.print { None } else { Some(connect().await?) };
    let mut existing = None;
    if let Some(cluster) = &cluster {
        setup.kube = cluster.version().await.or_fail(Exit::Failed, "cannot read the cluster's version")?;
        check_nodes(cluster, setup.architecture.as_deref()).await?;
        existing = Some(Existing::carry_over(cluster, &args, &mut setup).await?);
    }
    let kept_secret = existing.as_ref().and_then(Existing::pull_secret).filter(|_| setup.pull_secret.is_none());
    if !args.allow_push_login {
        if let Some(logins) = &setup.pull_secret {
            pusher.check_logins(logins, &images).await.map_err(|refusal| push_login("--pull-secret", &refusal))?;
        }
        // The installer would refuse it too, and hold every update. What cannot be told from here is left to it.
        if let Some(secret) = kept_secret.filter(|secret| !push_logins::is_allowed(secret))
            && let Ok(logins) = settings::logins_of(secret)
            && let Err(refusal @ Refusal::CanPush { .. }) = pusher.check_logins(&logins, &images).await
        {
            return Err(push_login("the stored pull secret", &refusal));
        }
    }
    existing.iter().try_for_each(|existing| existing.check_overwrites(&setup))?;
    if args.image.is_none() {
        let image = pusher.push(&image::name_in(&pusher.laid_out(site).await)?).await?;
        note(format!("Pushed {image}"));
        ferry_report::emit(&pusher.lacking_in_cluster(&setup, &image).await);
        setup.image = image.to_string();
    }
    let Some(cluster) = cluster else {
        if !setup.makes_namespace {
            note(format!("Create namespace {} first, if it does not exist: this leaves it as it is", setup.namespace));
        }
        return print_yaml(&setup.objects());
    };
    if let Some(id) = kept_secret.map(ObjectId::of).filter(|_| args.allow_push_login) {
        let allowed = json!({"metadata": {"annotations": {ALLOW_ANNOTATION: "true"}}});
        cluster.merge(&id, &allowed).await.or_fail(Exit::Failed, format!("cannot annotate {id}"))?;
    }

    let deployment = setup.deployment_id();
    let generation = async || cluster.metadata(&deployment).await.ok()??.generation;
    let (before, old) = (generation().await, workloads::check(&cluster, &[&deployment]).await.unwrap_or_default());
    install(&cluster, &setup.objects()).await?;
    // What is wrong with pods that are being replaced is no news.
    let told = if generation().await == before { Vec::new() } else { old.problems };
    note("Waiting for the installer to be ready");
    wait_until_ready(&cluster, &deployment, timeout, told).await?;
    ferry_report::print(format!("The installer is ready in namespace {}.", setup.namespace))?;
    ferry_report::next("kubectl apply -f ferry-out/cluster-resources/catalogs.yaml");
    Ok(())
}

fn push_login(what: &str, refusal: &Refusal) -> Failure {
    let finding = Finding::error(Code::PushLogin, format!("{what} would be copied to where tenants can read it"));
    let finding = finding.cause(refusal.to_string());
    match refusal {
        Refusal::CanPush { .. } => Failure::new(Exit::Usage, finding).hint(
            "give --pull-secret a login that can only pull; if the registry has no such kind, add --allow-push-login",
        ),
        Refusal::Unknown { error, .. } => Failure::new(Exit::Failed, finding.cause(error.to_string())).hint(
            "run this where the registry can be reached, with --ca-file or --dest-tls-verify=false if it needs one; \
             --allow-push-login skips the check",
        ),
    }
}

fn read(path: &Path) -> Result<String, Failure> {
    ferry_report::read_text(path).or_fail(Exit::Usage, format!("cannot read {}", path.display()))
}

fn read_certificates(path: &Path) -> Result<String, Failure> {
    let pem = read(path)?;
    let fault = match (pem.contains("PRIVATE KEY-----"), pem.contains("-----BEGIN CERTIFICATE-----")) {
        (false, true) => return Ok(pem),
        (true, _) => "holds a private key, which must not go into a ConfigMap",
        (false, false) => "holds no PEM certificate",
    };
    Err(Failure::message(Exit::Usage, format!("{} {fault}", path.display()))
        .hint("give --ca-file the CA's certificates alone"))
}

fn read_logins(path: &Path) -> Result<Value, Failure> {
    let config: Value =
        serde_json::from_str(&read(path)?).or_fail(Exit::Usage, format!("{} is not JSON", path.display()))?;
    let mut logins = config["auths"].as_object().cloned().unwrap_or_default();
    logins.retain(|_, login| login.as_object().is_some_and(|fields| !fields.is_empty()));
    if logins.is_empty() {
        return Err(Failure::message(Exit::Usage, format!("{} has no login under `auths`", path.display()))
            .hint("a cluster cannot run credential helpers; write one with `podman login --authfile FILE HOST`"));
    }
    Ok(json!({"auths": logins}))
}

async fn check_nodes(cluster: &Cluster, architecture: Option<&str>) -> Result<(), Failure> {
    let nodes = cluster.list_metadata(&ObjectId::new("v1", "Node", None, ""), &ListParams::default()).await;
    let nodes = nodes.or_fail(Exit::Failed, "cannot list the cluster's nodes")?;
    let linux = nodes.iter().filter(|node| label(node, "kubernetes.io/os").is_none_or(|os| os == "linux"));
    let offered: BTreeSet<_> = linux.filter_map(|node| label(node, "kubernetes.io/arch")).collect();
    match architecture {
        Some(ours) if !offered.is_empty() && !offered.contains(ours) => {
            let theirs = ferry_report::some_of(&offered, 5);
            Err(Failure::message(
                Exit::Failed,
                format!("this installer is built for {ours}, and the nodes are {theirs}"),
            )
            .hint("run a ferry-installer that is built for the nodes, or name an image of one with --image"))
        }
        _ => Ok(()),
    }
}

async fn install(cluster: &Cluster, objects: &[Value]) -> Result<(), Failure> {
    for object in objects {
        let id = ObjectId::of(object);
        cluster.apply(object).await.or_fail(Exit::Failed, format!("cannot apply {id}"))?;
    }
    for crd in objects.iter().map(ObjectId::of).filter(ObjectId::is_crd) {
        let established = objects::wait_until_established(cluster, &crd).await;
        established.map_err(|problem| Failure::message(Exit::Failed, problem.to_string()))?;
    }
    Ok(())
}

async fn wait_until_ready(
    cluster: &Cluster,
    deployment: &ObjectId,
    timeout: Duration,
    mut told: Vec<Problem>,
) -> Result<(), Failure> {
    let started = Instant::now();
    loop {
        let health =
            workloads::check(cluster, &[deployment]).await.or_fail(Exit::Failed, "cannot see the installer")?;
        // Its readiness probe passes only once it works, so it needs no time to settle.
        if health.is_ready() || health.settling {
            return Ok(());
        }
        if started.elapsed() > timeout {
            let causes = health.problems.iter().chain(&health.unready);
            let late = Finding::error(Code::NotReady, "the installer is applied, but did not become ready in time");
            return Err(Failure::new(Exit::Failed, causes.fold(late, |late, cause| late.cause(cause.to_string()))));
        }
        for problem in health.problems {
            if !told.contains(&problem) {
                ferry_report::emit([&Finding::warning(Code::NotReady, problem.to_string())]);
                told.push(problem);
            }
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
