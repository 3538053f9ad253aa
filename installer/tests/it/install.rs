use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferry_testkit::{Bundle, Image, condition, eventually, tool};
use serde_json::{Value, json};

use crate::site::{Site, UPSTREAM, assert_has, config_map, object, problems, ready, resource, text};

#[test]
fn installs_from_the_mirror() {
    let Some(site) = &Site::shared() else { return };
    // The Extension comes first: the order of applying must not matter.
    site.extension("shop", json!({}));
    site.wait_until("shop", |it| condition(it, "Ready")["status"] == "False");
    let operand = Image::made_up("operand");
    site.mirror.push("acme/operand:1.0", &operand);
    let monitor =
        json!({"apiVersion": "monitoring.coreos.com/v1", "kind": "ServiceMonitor", "metadata": {"name": "shop"}});
    let bundle = ready("shop", "1.0.0").provides_api("Cart").object(config_map("settings")).object(monitor);
    site.offer("shop", [bundle.env("RELATED_IMAGE_OPERAND", &format!("{UPSTREAM}/acme/operand:1.0"))]);

    let shop = site.wait_at("shop", "1.0.0", "Installed");
    assert_has(problems(&shop), &["Skipped", "ServiceMonitor"]);
    assert_eq!(shop["status"]["providedAPIs"], json!(["carts.example.com"]));
    let (container, host) = (&site.pod("shop")["containers"][0], site.mirror.host());
    assert_has(&container["image"], &[&format!("{host}/operators/shop@sha256:")]);
    assert_eq!(container["env"][0]["value"], format!("{host}/acme/operand:1.0@{}", operand.digest()));
    site.node.kubectl("get extension shop").succeeds().stdout_has("1.0.0").stdout_has("True");
    site.command("status").succeeds().stdout_has("Extension shop: ready\n├─ installed: 1.0.0 in namespace shop");
    site.command("status shop").succeeds().stdout_has("Extension shop");
    site.command("status shopp").exits(1).stderr_has("did you mean `shop`?");
    site.command("status").env("HTTPS_PROXY", format!("http://{host}")).succeeds(); // loopback is not proxied
    site.command("status --images").succeeds().stdout_has(&format!("installed  {host}/acme/operand:1.0@"));

    site.delete("serviceaccount shop -n shop");
    site.node.wait_until("serviceaccount/shop -n shop", |_| true);
    let edit = r#"{"data":{"key":"edited","added":"mine"},"metadata":{"labels":null}}"#;
    site.node.kubectl("patch configmap settings -n shop --type merge -p").arg(edit).succeeds();
    let repaired = site.node.wait_until("configmap/settings -n shop", |it| it["metadata"]["labels"].is_object());
    assert_eq!(repaired["data"], json!({"key": "edited", "added": "mine"}));
    site.remove("shop");
}

#[test]
fn reports_a_fight() {
    let Some(site) = &mut Site::start() else { return };
    site.offer("duel", [ready("duel", "1.0.0").object(config_map("settings"))]);
    site.extension("duel", json!({}));
    site.wait_at("duel", "1.0.0", "Installed");
    eventually("a fight to be reported", || {
        site.delete("configmap settings -n duel");
        let found = problems(&site.node.get("extension/duel").unwrap());
        if found.contains("Contested") { Ok(()) } else { Err(found) }
    });
    site.remove("duel");
}

#[test]
fn refuses_before_any_change() {
    let Some(site) = &Site::shared() else { return };
    let lacking = |name| format!("{UPSTREAM}/acme/{name}:1.0");
    let bundle =
        ready("gap", "1.0.0").provides_api("Gap").runs(&lacking("gap")).env("RELATED_IMAGE_X", &lacking("extra"));
    site.offer("gap", [bundle]);
    site.extension("gap", json!({}));
    let gap = site.wait_for("gap", "ImageNotMirrored");
    assert_has(&condition(&gap, "Ready")["message"], &[&lacking("gap")]);
    assert!(!site.has("namespace/gap") && !site.has("crd/gaps.example.com"));

    site.mirror.push("acme/gap:1.0", &Image::made_up("gap"));
    assert_has(problems(&site.wait_for("gap", "Installed")), &[&lacking("extra")]);

    let odd =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "odd"}, "spec": {"ports": [{"port": 0}]}});
    site.offer("odd", [ready("odd", "1.0.0").provides_api("Odd").object(odd)]);
    site.extension("odd", json!({}));
    assert_has(problems(&site.wait_for("odd", "ObjectRefused")), &["Service/odd/odd"]);
    assert!(!site.has("crd/odds.example.com"));
}

#[test]
fn one_owner() {
    let Some(site) = &Site::shared() else { return };
    let packages = ["twin-a", "twin-b"];
    let role = |package| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "twin", "labels": {"of": package}}});
    site.offer("twins", packages.map(|package| ready(package, "1.0.0").object(role(package))));
    let both = packages.map(|name| object("Extension", name, json!({"package": name, "namespace": name})));
    site.node.apply(json!({"apiVersion": "v1", "kind": "List", "items": both}));
    let reason = |it: &Value| text(&condition(it, "Ready")["reason"]).to_owned();
    let first = site.wait_until("twin-a", |it| matches!(reason(it).as_str(), "Installed" | "Clash"));
    let [winner, loser] = if reason(&first) == "Installed" { packages } else { ["twin-b", "twin-a"] };
    site.wait_for(winner, "Installed");
    assert_has(problems(&site.wait_for(loser, "Clash")), &["ClusterRole/twin", &format!("Extension {winner}")]);
    assert!(!site.has(&format!("deployment/{loser} -n {loser}")));
    site.remove(winner);
    site.wait_for(loser, "Installed");

    let mut theirs = config_map("helmed");
    theirs["metadata"] = json!({"name": "helmed", "namespace": "default"});
    theirs["metadata"]["annotations"] = json!({"meta.helm.sh/release-name": "chart"});
    site.node.apply(theirs);
    site.offer("helmed", [ready("helmed", "1.0.0").object(config_map("helmed"))]);
    site.extension("helmed", json!({"namespace": "default"}));
    assert_has(problems(&site.wait_for("helmed", "Clash")), &["the Helm release chart"]);
    site.remove("helmed");
    assert!(site.has("configmap/helmed -n default"));
}

fn with_webhooks(bundle: Bundle, package: &str, crd: &str) -> Bundle {
    let admission = |name: &str, group: &str, resource: &str| {
        json!({
            "type": "ValidatingAdmissionWebhook", "generateName": name, "deploymentName": package, "containerPort": 443,
            "sideEffects": "None", "admissionReviewVersions": ["v1"], "failurePolicy": "Fail",
            "rules": [{"apiGroups": [group], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": [resource]}],
        })
    };
    let conversion = json!({
        "type": "ConversionWebhook", "generateName": "convert.example.com", "deploymentName": package,
        "containerPort": 443, "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "conversionCRDs": [format!("{crd}.example.com")],
    });
    let others = admission(&format!("{package}.example.com"), "", "limitranges");
    let webhooks = json!([admission("vpolicy.kb.io", "example.com", crd), others, conversion]);
    bundle.install_modes(&["AllNamespaces"]).edit_csv(|csv| csv["spec"]["webhookdefinitions"] = webhooks)
}

#[test]
fn webhooks() {
    let Some(site) = &Site::shared() else { return };
    let never_ready = with_webhooks(Bundle::new("hooked", "1.0.0").provides_api("Hook"), "hooked", "hooks");
    site.offer(
        "hooked",
        [never_ready, with_webhooks(ready("latched", "1.0.0").provides_api("Latch"), "latched", "latchs")],
    );
    site.extension("hooked", json!({}));
    site.wait_at("hooked", "1.0.0", "WorkloadNotReady");
    assert!(!site.has("validatingwebhookconfiguration/hooked.example.com"), "it would refuse others' resources");
    site.extension("latched", json!({}));
    site.wait_for("latched", "Installed");
    let latched = site.node.list("validatingwebhookconfigurations -l ferry.airgap/extension=latched");
    assert_eq!(latched.len(), 2, "the name that both generate gets a suffix");

    let secret = "secret/hooked-service-cert -n hooked";
    let trusted = || {
        site.node.get("validatingwebhookconfiguration/vpolicy.kb.io").unwrap()["webhooks"][0]["clientConfig"]["caBundle"].take()
    };
    let first = site.node.get(secret).unwrap()["data"]["tls.crt"].take();
    assert_serves(&first, &trusted());
    site.node.kubectl(format!("annotate {secret} --overwrite ferry.airgap/renew-at=2020-01-01T00:00:00Z")).succeeds();
    let second = site.node.wait_until(secret, |it| it["data"]["tls.crt"] != first)["data"].take();
    site.node.wait_until("validatingwebhookconfiguration/vpolicy.kb.io", |it| {
        it["webhooks"][0]["clientConfig"]["caBundle"] == second["ca.crt"]
    });
    assert_serves(&first, &trusted());
    assert_serves(&second["tls.crt"], &trusted());

    let conversion = || site.node.get("crd/hooks.example.com").unwrap()["spec"]["conversion"].take();
    assert_eq!(conversion()["webhook"]["clientConfig"]["caBundle"], second["ca.crt"]);
    site.remove("hooked");
    assert_eq!(conversion(), json!({"strategy": "None"}));
    site.extension("hooked", json!({}));
    site.wait_at("hooked", "1.0.0", "WorkloadNotReady");
    assert_eq!(conversion()["strategy"], "Webhook");
}

fn assert_serves(certificate: &Value, authorities: &Value) {
    let (Some(openssl), folder) = (tool("openssl"), tempfile::tempdir().unwrap()) else { return };
    for (name, pem) in [("tls.crt", certificate), ("ca.crt", authorities)] {
        std::fs::write(folder.path().join(name), STANDARD.decode(text(pem)).unwrap()).unwrap();
    }
    let verify = "verify -purpose sslserver -verify_hostname hooked-service.hooked.svc -CAfile ca.crt tls.crt";
    openssl.line(verify).dir(folder.path()).succeeds();
}

#[test]
fn follows_the_spec() {
    let Some(site) = &Site::shared() else { return };
    site.offer("tuned", [ready("tuned", "1.0.0")]);
    let config = json!({"env": [{"name": "LEVEL", "value": "debug"}], "resources": {"limits": {"cpu": 1}}});
    site.extension("tuned", json!({"watchNamespaces": ["tuned-watched"], "config": config}));
    assert_has(problems(&site.wait_for("tuned", "NamespaceMissing")), &["Namespace/tuned-watched"]);
    site.node.kubectl("create namespace tuned-watched").succeeds();
    site.wait_for("tuned", "Installed");
    let container = &site.pod("tuned")["containers"][0];
    assert_eq!((&container["env"][0], &container["resources"]["limits"]["cpu"]), (&config["env"][0], &json!("1")));
    assert_eq!(site.node.list("roles -n tuned-watched").len(), 1);

    site.extension("tuned", json!({"paused": true}));
    site.wait_until("tuned", |it| condition(it, "Progressing")["reason"] == "Paused");
    assert_eq!(site.pod("tuned")["containers"][0]["env"][0], config["env"][0]);
    site.extension("tuned", json!({}));
    site.wait_for("tuned", "Installed");
    assert!(!site.pod("tuned").to_string().contains("LEVEL") && site.node.list("roles -n tuned-watched").is_empty());
    site.remove("tuned");

    // With no `bootstrap` there is no default mirror, so this bundle names the registry itself.
    let image = site.mirror.push("acme/direct:1", &Image::made_up("direct"));
    let files = ready("direct", "2.0.0").runs(&image).files();
    site.mirror.push("bundles/direct:2", &Image::with_files(files, [("a", "b"); 0]));
    site.extension("direct", json!({"bundle": format!("{}/bundles/direct:2", site.mirror.host())}));
    assert_has(&site.wait_at("direct", "2.0.0", "Installed")["status"]["installed"]["image"], &["@sha256:"]);
}

#[test]
fn keeps_or_deletes_data() {
    let Some(site) = &Site::shared() else { return };
    site.offer("cellar", [ready("cellar", "1.0.0").provides_api("Cask")]);
    site.extension("cellar", json!({}));
    site.wait_for("cellar", "Installed");
    let mut cask = resource("Cask", "cellar");
    cask["metadata"]["finalizers"] = json!(["example.com/empty-it"]);
    site.node.apply(cask);
    site.remove("cellar");
    let kinds = "deployments,serviceaccounts,clusterroles,clusterrolebindings,crds";
    assert!(site.node.list(&format!("{kinds} -A -l ferry.airgap/extension=cellar")).is_empty());
    assert!(site.has("cask/data -n cellar") && !site.has("installation/cellar"));

    site.extension("cellar", json!({"removal": "DeleteAll"}));
    site.wait_for("cellar", "Installed");
    site.node.kubectl("delete catalog/cellar extension/cellar --wait=false").succeeds();
    assert_has(problems(&site.wait_for("cellar", "RemovalBlocked")), &["Cask/cellar/data", "example.com/empty-it"]);
    assert!(site.has("deployment/cellar -n cellar"), "the operator has to finalize its resources");
    site.node.kubectl(r#"patch cask data -n cellar --type merge -p {"metadata":{"finalizers":null}}"#).succeeds();
    site.node.wait_gone("extension/cellar");
    assert!(
        !site.has("crd/casks.example.com") && !site.has("deployment/cellar -n cellar") && site.has("namespace/cellar")
    );
}

#[test]
fn invalid_specs() {
    let Some(site) = &Site::shared() else { return };
    let refused = |name: &str, spec, why: &str| {
        site.node.kubectl("apply -f -").stdin(object("Extension", name, spec).to_string()).exits(1).stderr_has(why);
    };
    refused("bad", json!({"namespace": "a"}), "either package or bundle");
    refused("bad", json!({"namespace": "a", "bundle": "a.b/c", "version": "1"}), "do not go with bundle");
    refused("bad", json!({"namespace": "a", "package": "a", "updates": {"policy": "manual"}}), "Manual");
    refused("bad", json!({"namespace": "a", "package": "a", "chanels": ["a"]}), "chanels");
    refused(&"x".repeat(64), json!({"namespace": "a", "package": "a"}), "63 characters");
    site.node.kubectl("explain extension.spec.removal").succeeds().stdout_has("KeepData");

    site.offer("spelling", [ready("spelling", "1.0.0")]);
    site.extension("speling", json!({}));
    site.wait_until("speling", |it| problems(it).contains("`spelling`"));
    refused("speling", json!({"namespace": "other", "package": "speling"}), "cannot be changed");
    refused("spelling", json!({"namespace": "a", "package": "a", "version": "latest"}), "leave it out for the newest");
    refused("spelling", json!({"namespace": "a", "package": "a", "updates": {"approved": "yes"}}), "must be a version");
    site.extension("spelling", json!({"version": "1.two"}));
    assert_has(problems(&site.wait_for("spelling", "InvalidSpec")), &["spec.version"]);
    let config =
        json!({"resources": {"limit": {"cpu": "1"}}, "tolerations": [{"operator": "Exists", "efect": "NoSchedule"}]});
    site.extension("spelling", json!({"config": config}));
    let misspelt = ["spec.config.resources.limit", "spec.config.tolerations[0].efect", "is it `effect`?"];
    assert_has(problems(&site.wait_for("spelling", "InvalidSpec")), &misspelt);
}

#[test]
fn text_that_yaml_would_refuse_or_change_arrives_as_it_is() {
    let Some(site) = &Site::shared() else { return };
    let odd = "a\u{7f}b\u{80}c\u{85} d\u{2028} e\u{fffe}f\u{1f6a2}";
    let mut map = crate::site::config_map("odd");
    map["data"]["key"] = json!(odd);
    let bundle = ready("odd-text", "1.0.0").object(map).edit_csv(|csv| csv["spec"]["description"] = json!(odd));
    site.offer("odd-text", [bundle]);
    site.extension("odd-text", json!({}));
    assert_eq!(site.wait_for("odd-text", "Installed")["status"]["description"], odd);
    let stored = site.node.kubectl("get --raw /api/v1/namespaces/odd-text/configmaps/odd").succeeds().json();
    assert_eq!(stored["data"]["key"], odd);
}
