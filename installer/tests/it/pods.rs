//! Operators with real pods, on a node that has no way out.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use ferry_oci::Platform;
use ferry_oci::build::{ImageBuilder, executable_layer};
use ferry_testkit::{Bundle, Image, Node, Program, binary, condition, eventually};
use serde_json::{Value, json};

use crate::site::share;
use crate::site::{Site, UPSTREAM, assert_has, catalog, config_map, deployment, installer, problems};

pub struct Pods {
    pub site: Site,
}

impl Pods {
    pub fn shared() -> Option<Arc<Self>> {
        static CURRENT: Mutex<Weak<Pods>> = Mutex::new(Weak::new());
        share(&CURRENT, Self::start)
    }

    pub fn start() -> Option<Self> {
        let node = Node::full()?;
        let mut pods = Self { site: Site { installer: None, mirror: node.registry(), node } };
        pods.site.node.apply(crate::site::crds());
        pods.site.node.apply(crate::platform::olm_s_operator_condition_crd());
        pods.start_installer();
        Some(pods)
    }

    /// Runs the installer as a process in the node's network.
    pub fn start_installer(&mut self) {
        let noting_its_id = Program::new("sh").arg("-c").arg(r#"echo $$ >/run/installer.pid && exec "$0" run"#);
        let mut running = self.site.node.inside(installer().through(noting_its_id)).spawn();
        running.wait_for("the installer is running");
        self.site.installer = Some(running);
    }

    pub fn kill_installer(&mut self) {
        let Some(running) = self.site.installer.take() else { return };
        self.site.node.inside(Program::new("sh").arg("-c").arg("kill -KILL $(cat /run/installer.pid)")).succeeds();
        running.wait();
    }

    /// Copies a catalog to the node's registry, and applies its Catalog.
    pub fn offer(&self, name: &str, bundles: impl IntoIterator<Item = Bundle>) {
        catalog(name, bundles).push(&self.site.mirror);
        let (host, digest) = (Node::REGISTRY, self.site.mirror.digest(&format!("catalogs/{name}:v1")).unwrap());
        let mirrors = json!([{"source": UPSTREAM, "mirror": host}]);
        let spec = json!({"image": format!("{host}/catalogs/{name}@{digest}"), "mirrors": mirrors, "insecure": true});
        self.site.catalog(name, spec);
    }
}

/// An operator whose pod stays up.
pub fn sleeper(package: &str, version: &str) -> Bundle {
    scripted(package, version, "exec sleep 9999")
}

fn scripted(package: &str, version: &str, script: &str) -> Bundle {
    Bundle::new(package, version)
        .runs(&format!("{UPSTREAM}/node/busybox:latest"))
        .env("VERSION", version)
        .edit_container(|container| container["command"] = json!(["sh", "-c", script]))
        .edit_csv(|csv| deployment(csv)["template"]["spec"]["terminationGracePeriodSeconds"] = json!(1))
}

/// `versions` has the schema of `spec` for each API version, and the last is stored. More than one need the webhook.
fn webhook_operator(pods: &Pods, package: &str, version: &str, versions: &[(&str, &Value)]) -> Bundle {
    let packed = executable_layer(binary("greeter-webhook").path(), "webhook", Vec::new()).unwrap();
    let image = ImageBuilder::new(Platform::host()).layer(packed.layer).set("Entrypoint", vec!["/webhook"]);
    let image = image.set("Env", packed.env).build().unwrap();
    pods.site.mirror.push("acme/webhook:1", &Image::from_parts(image.manifest, [packed.out, image.config.to_vec()]));

    let (group, stored) = (format!("{package}.example.com"), versions.last().unwrap().0);
    let (name, converts) = (format!("guests.{group}"), versions.len() > 1);
    let versions = Vec::from_iter(versions.iter().map(|(name, spec)| {
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
        json!({"name": name, "served": true, "storage": *name == stored, "schema": schema})
    }));
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
        "spec": {"group": group, "scope": "Cluster", "names": {"kind": "Guest", "plural": "guests"},
            "versions": versions},
    });
    if !converts {
        return sleeper(package, version).crd(crd);
    }
    let webhook = |kind: &str, key: &str, value: Value| {
        json!({
            "type": kind, "generateName": name, "deploymentName": package, "containerPort": 443,
            "targetPort": 9443, "sideEffects": "None", "admissionReviewVersions": ["v1"], key: value,
        })
    };
    let rule = json!({"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["guests"]});
    let webhooks = json!([
        webhook("ValidatingAdmissionWebhook", "rules", json!([rule])),
        webhook("ConversionWebhook", "conversionCRDs", json!([name])),
    ]);
    Bundle::new(package, version)
        .runs(&format!("{UPSTREAM}/acme/webhook:1"))
        .crd(crd)
        .edit_container(|it| it["readinessProbe"] = json!({"tcpSocket": {"port": 9443}, "periodSeconds": 1}))
        .edit_csv(|csv| {
            csv["spec"]["webhookdefinitions"] = webhooks;
            // It ignores SIGTERM, and so serves until the Service has let go of it.
            deployment(csv)["template"]["spec"]["terminationGracePeriodSeconds"] = json!(10);
        })
}

/// Repeats `probe` for as long as `change` takes, and fails if it ever does.
fn throughout(probe: impl Fn() + Sync, change: impl FnOnce() + Send) {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                probe();
                std::thread::sleep(std::time::Duration::from_millis(200));
            }
        });
        let changed = scope.spawn(change).join();
        done.store(true, Ordering::Relaxed);
        changed.unwrap();
    });
}

#[test]
fn serves_through_rotation_and_reinstall() {
    let Some(pods) = &Pods::shared() else { return };
    let (site, node) = (&pods.site, &pods.site.node);
    let any = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    pods.offer("host", [webhook_operator(pods, "host", "1.0.0", &[("v2", &any), ("v1", &any)])]);
    site.extension("host", json!({}));
    site.wait_for("host", "Installed");
    let create = |name: &str| {
        let guest = json!({"apiVersion": "host.example.com/v1", "kind": "Guest", "metadata": {"name": name}, "spec": {"name": name}});
        node.kubectl("create --raw /apis/host.example.com/v1/guests -f -").stdin(guest.to_string())
    };
    let read = |version: &str| node.kubectl(format!("get --raw /apis/host.example.com/{version}/guests/ada"));
    eventually("the Service to be routed", || {
        Some(create("ada").run()).filter(|it| it.code != Some(0)).map_or(Ok(()), Err)
    });

    let running = || Vec::from_iter(node.list("pods -n host").iter().map(|pod| pod["metadata"]["uid"].clone()));
    let before = running();
    let serves = || {
        create("nobody").exits(1).stderr_has("nobody cannot be greeted");
        assert_eq!(read("v2").succeeds().json()["spec"], json!({"who": "ada"}));
    };
    throughout(serves, || {
        node.kubectl(
            "annotate secret host-service-cert -n host --overwrite ferry.airgap/renew-at=2020-01-01T00:00:00Z",
        )
        .succeeds();
        eventually("new pods", || if running().contains(&before[0]) { Err("the old one runs") } else { Ok(()) });
        site.wait_for("host", "Installed");
    });
    serves();

    throughout(
        || {
            assert_eq!(read("v1").succeeds().json()["spec"], json!({"name": "ada"}));
            let converted = read("v2").run();
            assert!(converted.code != Some(0) || converted.json()["spec"] == json!({"who": "ada"}), "{converted}");
        },
        || {
            site.remove("host");
            node.wait_until("pods -n host", |pods| pods["items"][0].is_null());
            site.extension("host", json!({}));
            site.wait_for("host", "Installed");
        },
    );
    eventually("conversion", || Some(read("v2").run()).filter(|it| !it.stdout.contains("who")).map_or(Ok(()), Err));
    serves();
    site.remove("host");
    // kubectl would prefer v2.
    assert_eq!(node.get("guests.host.example.com/ada").unwrap()["spec"], json!({"name": "ada"}));
    node.kubectl("delete guests.host.example.com ada").succeeds();
}

#[test]
fn stored_versions_come_and_go() {
    let Some(pods) = &Pods::shared() else { return };
    let (site, node) = (&pods.site, &pods.site.node);
    let fields = |names: &[&str]| json!({"type": "object", "properties": Value::from_iter(names.iter().map(|it| (*it, json!({"type": "string"}))))});
    let (v1, v2) = (("v1", &fields(&["name"])), ("v2", &fields(&["who", "mood"])));
    let line = [("1.0.0", &[v1][..]), ("2.0.0", &[v1, v2]), ("3.0.0", &[v2])];
    pods.offer("inn", line.map(|(version, versions)| webhook_operator(pods, "inn", version, versions)));
    let go = |version: &str, at: &str, reason: &str| {
        site.extension("inn", json!({"version": version}));
        site.wait_at("inn", at, reason)
    };
    let write = |version: &str, name: &str, spec: Value| {
        let api_version = format!("inn.example.com/{version}");
        let guest = json!({"apiVersion": api_version, "kind": "Guest", "metadata": {"name": name}, "spec": spec});
        let apply = || node.kubectl("apply --server-side --force-conflicts -f -").stdin(guest.to_string()).run();
        eventually("the write", || Some(apply()).filter(|it| it.code != Some(0)).map_or(Ok(()), Err));
    };
    let all = |version: &str| {
        let guests = node.kubectl(format!("get --raw /apis/inn.example.com/{version}/guests")).succeeds().json();
        Value::from_iter(guests["items"].as_array().unwrap().iter().map(|it| it["spec"].clone()))
    };
    go("1.0.0", "1.0.0", "Installed");
    write("v1", "a", json!({"name": "Ada"}));
    go("2.0.0", "2.0.0", "Installed");
    write("v2", "b", json!({"who": "Bo", "mood": "calm"}));
    assert_has(problems(&go("1.0.0", "2.0.0", "UnsafeCRDChange")), &["Guest/b", "`.spec.mood` would be lost"]);
    write("v2", "b", json!({"who": "Bo"}));
    site.wait_at("inn", "1.0.0", "Installed");
    write("v1", "b", json!({"name": "Bob"}));
    assert_eq!(all("v1"), json!([{"name": "Ada"}, {"name": "Bob"}]));

    site.extension("inn", json!({"version": "2.0.0", "config": {"nodeSelector": {"no": "node"}}}));
    site.wait_at("inn", "2.0.0", "WorkloadNotReady");
    site.extension("inn", json!({"version": "3.0.0", "config": {"nodeSelector": {"no": "node"}}}));
    site.wait_at("inn", "2.0.0", "StorageNotMigrated");
    go("3.0.0", "3.0.0", "Installed");
    assert_eq!(all("v2"), json!([{"who": "Ada"}, {"who": "Bob"}]));
    assert_eq!(node.get("crd/guests.inn.example.com").unwrap()["status"]["storedVersions"], json!(["v2"]));
}

#[test]
fn a_crashing_update_rolls_back() {
    let Some(pods) = &Pods::shared() else { return };
    let site = &pods.site;
    pods.offer("crash", [sleeper("crash", "1.0.0"), scripted("crash", "2.0.0", "sleep 1; exit 7")]);
    site.extension("crash", json!({"version": "1.0.0"}));
    site.wait_for("crash", "Installed");
    site.extension("crash", json!({}));
    let crashing = site.wait_until("crash", |it| problems(it).contains("CrashLoopBackOff"));
    assert_has(problems(&crashing), &["exits with code 7", "kubectl logs"]);
    assert_eq!(condition(&crashing, "Ready")["status"], "False");

    site.extension("crash", json!({"updates": {"onFailure": "RollBack", "timeout": "10s"}}));
    assert_has(problems(&site.wait_at("crash", "1.0.0", "Installed")), &["RolledBack"]);
    assert_eq!(site.pod("crash")["containers"][0]["env"][0]["value"], "1.0.0");
    assert!(!site.events("crash").iter().any(|event| event.starts_with("Installed: crash 2.0.0")));
}

/// The operator exits unless it is told the name of its OperatorCondition. Here the CRD is OLM's.
#[test]
fn finds_its_condition() {
    let Some(pods) = &Pods::shared() else { return };
    let script = r#"test "$OPERATOR_CONDITION_NAME" = picky.v1.0.0 && exec sleep 9999"#;
    pods.offer("picky", [scripted("picky", "1.0.0", script)]);
    pods.site.extension("picky", json!({}));
    pods.site.wait_for("picky", "Installed");
    let crd = pods.site.node.get("crd/operatorconditions.operators.coreos.com").unwrap();
    assert_eq!((&crd["metadata"]["generation"], &crd["metadata"]["labels"]), (&json!(1), &Value::Null));
    pods.site
        .node
        .kubectl("get operatorcondition picky.v1.0.0 -n picky --as system:serviceaccount:picky:picky")
        .succeeds();
}

#[test]
fn names_causes() {
    let Some(pods) = &Pods::shared() else { return };
    let site = &pods.site;
    pods.offer("stuck", [sleeper("stuck", "1.0.0")]);
    let shows = |config: Value, parts: &[&str]| {
        site.extension("stuck", json!({"config": config}));
        site.wait_until("stuck", |it| parts.iter().all(|part| problems(it).contains(part)));
    };
    shows(json!({"nodeSelector": {"disk": "none"}}), &["Unschedulable", "Pod/stuck/", "spec.config.nodeSelector"]);
    let volume = json!({"name": "a", "configMap": {"name": "absent"}});
    shows(json!({"volumes": [volume], "volumeMounts": [{"name": "a", "mountPath": "/a"}]}), &["FailedMount", "absent"]);
    shows(json!({"envFrom": [{"secretRef": {"name": "lost"}}]}), &["CreateContainerConfigError", "lost"]);
    site.extension("stuck", json!({}));
    assert_eq!(problems(&site.wait_for("stuck", "Installed")), "null");
}

#[test]
fn a_failed_hook_is_named_in_place_of_the_exit_that_it_causes() {
    let Some(pods) = &Pods::shared() else { return };
    let hook = json!({"postStart": {"exec": {"command": ["sh", "-c", "sleep 1; exit 9"]}}});
    let bundle = scripted("hooked", "1.0.0", "trap 'exit 0' TERM; sleep 9999 & wait")
        .edit_container(|it| it["lifecycle"] = hook);
    pods.offer("hooked", [bundle]);
    pods.site.extension("hooked", json!({}));
    let failing = pods.site.wait_until("hooked", |it| problems(it).contains("FailedPostStartHook"));
    assert!(!problems(&failing).contains("exits with code 0"), "{}", problems(&failing));
    pods.site.remove("hooked");
}

/// An admission policy stops the update at one kind of object after another, and there the installer is killed.
#[test]
fn killed_at_each_phase() {
    let Some(pods) = &mut Pods::start() else { return };
    let service = |version: &str| {
        json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
            "metadata": {"name": format!("v1.{version}.example.com")},
            "spec": {"group": format!("{version}.example.com"), "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}})
    };
    let ingress = |version: &str| {
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "IngressClass",
            "metadata": {"name": format!("phased-{version}")}, "spec": {"controller": "example.com/phased"}})
    };
    let bundle = |(version, kind)| {
        let bundle = sleeper("phased", version).provides_api(kind).object(config_map(&format!("of-{version}")));
        bundle.object(service(version)).object(ingress(version))
    };
    pods.offer("phased", [("1.0.0", "Early"), ("2.0.0", "Late")].map(bundle));
    pods.site.extension("phased", json!({"version": "1.0.0"}));
    pods.site.wait_for("phased", "Installed");

    let phases = ["CREATE customresourcedefinitions", "CREATE configmaps", "CREATE rolebindings", "UPDATE deployments"];
    let later = ["CREATE ingressclasses", "DELETE configmaps", "CREATE apiservices", "DELETE deployments"];
    for phase in phases.into_iter().chain(later) {
        pods.kill_installer();
        stop_at(&pods.site.node, phase);
        match phase {
            "CREATE customresourcedefinitions" => pods.site.extension("phased", json!({})),
            "DELETE deployments" => {
                pods.start_installer();
                pods.site.wait_at("phased", "2.0.0", "Installed");
                assert_eq!(pods.site.pod("phased")["containers"][0]["env"][0]["value"], "2.0.0");
                assert!(owned(&pods.site).contains("of-2.0.0") && !owned(&pods.site).contains("1.0.0"));
                pods.kill_installer();
                pods.site.node.kubectl("delete extension phased --wait=false").succeeds();
            }
            _ => {}
        }
        pods.start_installer();
        pods.site.wait_until("phased", |it| problems(it).contains(&format!("stopped at {phase}")));
    }
    pods.kill_installer();
    pods.site.node.kubectl("delete validatingadmissionpolicy,validatingadmissionpolicybinding stop").succeeds();
    pods.start_installer();
    pods.site.node.wait_gone("extension/phased");
    assert_eq!(owned(&pods.site), "");
}

fn owned(site: &Site) -> String {
    let kinds = "crds,configmaps,rolebindings,deployments,ingressclasses,apiservices";
    site.node.kubectl(format!("get {kinds} -A -o name -l ferry.airgap/extension=phased")).succeeds().stdout
}

/// Has the API server refuse one operation on one resource of the operator, though not its dry run.
fn stop_at(node: &Node, phase: &str) {
    let (operation, resource) = phase.split_once(' ').unwrap();
    let rule = |operation, resource| json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": [operation], "resources": [resource]});
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "stop"}, "spec": spec});
    let mut rules = vec![rule(operation, resource), rule("CREATE", "podtemplates")];
    // The API service follows once the pods are ready, which may be before its turn.
    rules.extend((phase == "DELETE configmaps").then(|| rule("CREATE", "apiservices")));
    node.apply(object("ValidatingAdmissionPolicy", json!({
        "matchConstraints": {
            "resourceRules": rules,
            "objectSelector": {"matchLabels": {"ferry.airgap/extension": "phased"}},
        },
        "validations": [{"expression": "request.dryRun && request.name != 'probe'", "message": format!("stopped at {phase}")}],
    })));
    node.apply(object(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": "stop", "validationActions": ["Deny"]}),
    ));
    let probe = json!({
        "apiVersion": "v1", "kind": "PodTemplate",
        "metadata": {"name": "probe", "labels": {"ferry.airgap/extension": "phased"}},
        "template": {"spec": {"containers": [{"name": "a", "image": "a"}]}},
    });
    eventually("the policy to take effect", || {
        let output = node.kubectl("create --dry-run=server -f -").stdin(probe.to_string()).run();
        if output.stderr.contains(phase) { Ok(()) } else { Err(output) }
    });
}
