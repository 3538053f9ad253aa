//! Helm charts, with the real helm on both sides of the gap.

use std::collections::BTreeSet;
use std::fs;

use ferry_archive::lock::Lock;
use ferry_testkit::{Image, Node, Program, Proxy, Registry, Response, tool};
use serde_json::{Value, json};

use crate::bastion::Bastion;

const DEPLOYMENT: &str = r#"apiVersion: apps/v1
kind: Deployment
metadata: {name: "{{ .Chart.Name }}"}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: "{{ .Values.image }}"}]}
"#;

/// A bastion whose upstream has `apps/NAME:1` for each name.
struct Shop {
    bastion: Bastion,
    helm: Program,
}

impl Shop {
    fn with(images: &[&str]) -> Option<Self> {
        let (helm, bastion) = (tool("helm")?, Bastion::with(&[])?);
        for name in images {
            bastion.upstream.push(&format!("apps/{name}:1"), &Image::made_up(name));
        }
        Some(Self { helm: helm.dir(bastion.path("")).env("HOME", bastion.path("home")), bastion })
    }

    fn image(&self, name: &str) -> String {
        format!("{}/apps/{name}:1", self.bastion.upstream.host())
    }

    fn helm(&self, line: impl AsRef<str>) -> Program {
        self.helm.clone().line(line)
    }

    fn write(&self, path: &str, content: impl ToString) {
        let path = self.bastion.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content.to_string()).unwrap();
    }

    /// A chart in `folder`, named as its last part, with a Deployment of this image.
    fn chart(&self, folder: &str, version: &str, image: &str) {
        let name = folder.rsplit('/').next().unwrap();
        self.write(&format!("{folder}/Chart.yaml"), json!({"apiVersion": "v2", "name": name, "version": version}));
        self.write(&format!("{folder}/values.yaml"), json!({"image": self.image(image)}));
        self.write(&format!("{folder}/templates/deployment.yaml"), DEPLOYMENT);
    }

    /// Indexes the packages in `site/`, and serves that folder.
    fn repository(&self) -> Proxy {
        self.helm("repo index site").succeeds();
        let root = self.bastion.path("");
        Proxy::start(&self.bastion.upstream, move |request| {
            let path = request.path.rsplit("://").next().unwrap().split_once('/').unwrap().1;
            fs::read(root.join(path)).map_or(Response::new(404), |content| Response::new(200).body(content))
        })
    }

    fn ask_for(&self, helm: Value) {
        let config = json!({"kind": "ImageSetConfiguration", "apiVersion": "mirror.openshift.io/v2alpha1", "mirror": {"helm": helm}});
        self.write("imageset.yaml", format!("{config:#}"));
    }

    fn plan(&self) -> Program {
        self.bastion.ferry("plan -c imageset.yaml")
    }

    fn lock(&self, path: &str) -> Lock {
        Lock::parse(&fs::read(self.bastion.path(path)).unwrap()).unwrap()
    }

    /// Where the lock's images land.
    fn planned(&self) -> BTreeSet<String> {
        self.lock("ferry.lock").images.iter().map(|it| format!("{}:{}", it.path, it.tag.as_ref().unwrap())).collect()
    }
}

fn set(names: &[&str]) -> BTreeSet<String> {
    names.iter().map(|name| (*name).to_owned()).collect()
}

#[test]
fn charts_of_every_source_cross_and_helm_installs_them() {
    let Some(shop) = Shop::with(&["web", "pushed", "packed", "folder"]) else { return };
    let (Some(inside), Some(node)) = (Registry::start(), Node::api_only()) else { return };
    for version in ["1.9.0", "1.10.0+up1", "2.0.0-rc.1"] {
        shop.chart("web", version, "web");
        shop.helm("package web -d site").succeeds();
    }
    ["pushed", "packed", "folder"].iter().for_each(|name| shop.chart(name, "0.1.0", name));
    shop.helm("package pushed packed").succeeds();
    let registry = format!("oci://{}/team", shop.bastion.upstream.host());
    shop.helm(format!("push pushed-0.1.0.tgz {registry} --plain-http")).succeeds();
    let site = shop.repository();
    shop.ask_for(json!({
        "repositories": [
            {"name": "acme", "url": format!("http://me:s3cret@{}/site/", site.host()), "charts": [{"name": "web"}]},
            {"name": "team", "url": registry, "charts": [{"name": "pushed", "version": "0.x"}]},
        ],
        "local": [{"name": "packed", "path": "packed-0.1.0.tgz"}, {"name": "folder", "path": "folder"}],
    }));
    shop.bastion.mirror("out").succeeds().never_says("s3cret");
    assert!(site.requests("GET", ".tgz")[0].headers.contains_key("authorization"));
    assert!(!fs::read_to_string(shop.bastion.path("out/ferry.lock")).unwrap().contains("s3cret"));
    shop.bastion.ferry("verify out --allow-unsigned").succeeds();
    shop.bastion.ferry(format!("import out docker://{}/m --allow-unsigned", inside.host())).succeeds();

    assert_eq!(inside.digest("m/team/pushed:0.1.0"), shop.bastion.upstream.digest("team/pushed:0.1.0"));
    let charts = [
        ("web", "charts/acme/web"),
        ("pushed", "team/pushed"),
        ("packed", "charts/packed"),
        ("folder", "charts/folder"),
    ];
    for (name, path) in charts {
        assert_eq!(inside.digest(&format!("m/apps/{name}:1")), Some(Image::made_up(name).digest()));
        let install = shop.helm(format!("install {name} oci://{}/m/{path} --plain-http", inside.host()));
        install.env("KUBECONFIG", node.kubeconfig()).succeeds();
        let deployment = node.get(&format!("deployment/{name}")).unwrap();
        assert_eq!(deployment["spec"]["template"]["spec"]["containers"][0]["image"], shop.image(name));
    }
    shop.helm(format!("pull oci://{}/m/charts/acme/web --version 1.10.0+up1 --plain-http", inside.host())).succeeds();
    let [pulled, published] = ["", "site/"].map(|at| fs::read(shop.bastion.path(&format!("{at}web-1.10.0+up1.tgz"))));
    assert_eq!(pulled.unwrap(), published.unwrap());
}

#[test]
fn a_lock_gives_the_same_charts_again_without_helm() {
    let Some(shop) = Shop::with(&["web"]) else { return };
    shop.chart("web", "1.0.0", "web");
    shop.helm("package web -d site").succeeds();
    shop.write("site/web-1.0.0.tgz.prov", "-----BEGIN PGP SIGNED MESSAGE-----\n");
    let site = shop.repository();
    let repositories = json!([{"name": "acme", "url": format!("http://{}/site", site.host())}]);
    shop.ask_for(json!({"repositories": repositories, "local": [{"path": "web"}]}));
    shop.plan().succeeds();
    let first = shop.lock("ferry.lock");
    let values = fs::File::options().write(true).open(shop.bastion.path("web/values.yaml")).unwrap();
    values.set_modified(std::time::UNIX_EPOCH).unwrap();
    shop.plan().succeeds();
    assert_eq!(shop.lock("ferry.lock"), first, "a file's time is no content");

    let replay = |to: &str| shop.bastion.ferry(format!("mirror --lock ferry.lock file://{to}")).env("PATH", "/nowhere");
    site.reset();
    replay("kept").succeeds();
    assert!(site.requests("GET", "").is_empty());
    assert_eq!(shop.lock("kept/ferry.lock").charts, first.charts);
    fs::remove_dir_all(shop.bastion.path("ferry.lock.d")).unwrap();
    replay("lost").exits(1).stderr_has("it came from a local file");

    shop.ask_for(json!({"repositories": repositories}));
    shop.plan().succeeds();
    replay("one").succeeds();
    fs::remove_dir_all(shop.bastion.path("ferry.lock.d")).unwrap();
    replay("two").succeeds();
    let volumes = |name| Vec::from_iter(shop.bastion.files(name, "tar").iter().map(|path| fs::read(path).unwrap()));
    assert_eq!(volumes("one"), volumes("two"));
    shop.chart("web", "1.0.0", "other");
    shop.helm("package web -d site").succeeds();
    replay("three").exits(1).stderr_has("other content under that version");
    shop.plan().exits(1).stderr_has("is not what the index describes");
    shop.plan().env("PATH", "/nowhere").exits(1).stderr_has("needs the `helm` program");
}

#[test]
fn images_are_found_in_sub_charts_hooks_and_image_paths() {
    let Some(shop) = Shop::with(&["web", "db", "hook", "upgrade", "custom", "argument", "off"]) else { return };
    shop.chart("web", "1.0.0", "web");
    shop.chart("web/charts/postgres", "1.0.0", "off");
    let dependencies = json!([{"name": "postgres", "version": "1.0.0", "alias": "db"}]);
    shop.write(
        "web/Chart.yaml",
        json!({"apiVersion": "v2", "name": "web", "version": "1.0.0", "dependencies": dependencies}),
    );
    shop.write("web/values.yaml", json!({"image": shop.image("web"), "db": {"image": shop.image("db")}}));
    let pod = |hook: &str, image: String| {
        let container = json!({"name": "c", "image": image, "args": [format!("--helper={}", shop.image("argument"))]});
        let metadata = json!({"name": hook, "annotations": {"helm.sh/hook": hook}});
        format!(
            "{:#}\n",
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}})
        )
    };
    shop.write("web/templates/hook.yaml", pod("pre-install", shop.image("hook")));
    shop.write("web/templates/test.yaml", pod("test", "tests.invalid/wget:1".into()));
    let upgrade = pod("pre-upgrade", shop.image("upgrade"));
    shop.write("web/templates/upgrade.yaml", format!("{{{{ if .Release.IsUpgrade }}}}\n{upgrade}{{{{ end }}}}"));
    // With no tag, nothing but `imagePaths` marks it as an image.
    shop.bastion.upstream.push("apps/custom:latest", &Image::made_up("custom"));
    let worker = format!("{}/apps/custom", shop.bastion.upstream.host());
    shop.write("web/templates/custom.yaml", format!("apiVersion: a.b/v1\nkind: Pool\nspec: {{worker: {worker}}}"));
    shop.write("empty/Chart.yaml", json!({"apiVersion": "v2", "name": "empty", "version": "1.0.0"}));
    shop.ask_for(
        json!({"local": [{"path": "web", "imagePaths": ["{.spec.worker}", "{.spec.typo}"]}, {"path": "empty"}]}),
    );

    let output = shop.plan().succeeds();
    output.stderr_has("chart empty 1.0.0: it renders to no images").stderr_has("`{.spec.typo}` in `imagePaths`");
    output.stderr_has("tests.invalid/wget:1");
    let images = ["web:1", "db:1", "hook:1", "upgrade:1", "argument:1", "custom:latest"].map(|it| format!("apps/{it}"));
    assert_eq!(shop.planned(), &set(&["charts/web:1.0.0", "charts/empty:1.0.0"]) | &images.into());
}

#[test]
fn a_missing_value_is_named_and_can_be_given() {
    let Some(shop) = Shop::with(&["web", "chosen"]) else { return };
    for name in ["guarded", "nested", "schema", "parent"] {
        shop.chart(name, "1.0.0", "web");
    }
    let guard = r#"# {{ .Values.password | required "please choose one" }}"#;
    shop.write("guarded/templates/secret.yaml", guard);
    shop.write("nested/templates/secret.yaml", "# {{ .Values.tls.key }}");
    shop.write("schema/values.schema.json", json!({"type": "object", "required": ["domain"]}));
    shop.chart("parent/charts/postgres", "1.0.0", "web");
    shop.write("parent/charts/postgres/templates/secret.yaml", guard);
    let dependencies = json!([{"name": "postgres", "version": "1.0.0", "alias": "db"}]);
    shop.write(
        "parent/Chart.yaml",
        json!({"apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": dependencies}),
    );
    shop.ask_for(json!({"local": [{"path": "guarded"}, {"path": "nested"}, {"path": "schema"}, {"path": "parent"}]}));
    let output = shop.plan().exits(2);
    for name in ["password", "tls.key", "domain", "db.password"] {
        output.stderr_has(&format!("without a value for `{name}`"));
    }

    shop.write("site, values.yaml", format!("\u{feff}password: hunter2\r\nimage: {}\r\n", shop.image("absent")));
    let values = json!({"image": shop.image("chosen"), "token": "hunter3"});
    shop.ask_for(json!({"local": [{"path": "guarded", "valuesFiles": ["site, values.yaml"], "values": values}]}));
    shop.plan().succeeds().never_says("hunter");
    assert_eq!(shop.planned(), set(&["apps/chosen:1", "charts/guarded:1.0.0"]));
    assert!(!fs::read_to_string(shop.bastion.path("ferry.lock")).unwrap().contains("hunter"));
}

#[test]
fn all_faults_are_listed_and_skip_missing_goes_on() {
    let Some(shop) = Shop::with(&["web"]) else { return };
    shop.chart("web", "1.0.0", "web");
    shop.chart("hollow", "1.0.0", "absent");
    shop.helm("package web hollow -d site").succeeds();
    shop.write("page.tgz", "<html>");
    let site = shop.repository();
    let charts = json!([{"name": "web"}, {"name": "webb"}, {"name": "web", "version": "3.0.0"}, {"name": "hollow"}]);
    let registry = format!("oci://{}/apps", shop.bastion.upstream.host());
    shop.ask_for(json!({
        "repositories": [
            {"name": "acme", "url": format!("http://{}/site", site.host()), "charts": charts},
            {"name": "images", "url": registry, "charts": [{"name": "web"}]},
        ],
        "local": [{"path": "nowhere"}, {"path": "page.tgz"}],
    }));
    let output = shop.plan().exits(2);
    for said in ["did you mean `web`?", "one of 1.0.0", "apps/absent:1", "not a Helm chart", "nowhere", "not a chart's"]
    {
        output.stderr_has(said);
    }
    shop.plan().arg("--skip-missing").exits(3);
    assert_eq!(shop.planned(), set(&["apps/web:1", "charts/acme/web:1.0.0"]));
}

#[test]
fn an_index_may_point_to_a_registry_or_give_no_digest() {
    let Some(shop) = Shop::with(&["web"]) else { return };
    ["moved", "plain"].iter().for_each(|name| shop.chart(name, "1.0.0", "web"));
    shop.helm("package moved plain -d site").succeeds();
    let registry = format!("oci://{}/team", shop.bastion.upstream.host());
    shop.helm(format!("push site/moved-1.0.0.tgz {registry} --plain-http")).succeeds();
    let site = shop.repository();
    let entry = |url: &str| json!([{"version": "1.0.0", "urls": [url]}]);
    let entries = json!({"moved": entry(&format!("{registry}/moved:1.0.0")), "plain": entry("plain-1.0.0.tgz")});
    shop.write("site/index.yaml", json!({"apiVersion": "v1", "entries": entries}));
    shop.ask_for(json!({"repositories": [{"name": "acme", "url": format!("http://{}/site/index.yaml", site.host())}]}));
    shop.plan().succeeds().stderr_has("chart plain 1.0.0: the index gives no digest");
    assert_eq!(shop.planned(), set(&["apps/web:1", "team/moved:1.0.0", "charts/acme/plain:1.0.0"]));
}

#[test]
fn a_repository_is_reached_through_the_proxy() {
    let Some(shop) = Shop::with(&["web"]) else { return };
    shop.chart("web", "1.0.0", "web");
    shop.helm("package web -d site").succeeds();
    let proxy = shop.repository();
    shop.ask_for(json!({"repositories": [{"name": "acme", "url": "http://charts.invalid/site"}]}));
    shop.plan().env("HTTP_PROXY", format!("http://{}", proxy.host())).succeeds();
    assert_eq!(shop.planned(), set(&["apps/web:1", "charts/acme/web:1.0.0"]));
}

#[test]
fn a_private_ca_is_trusted_only_when_named() {
    let (Some(shop), Some(openssl)) = (Shop::with(&["web"]), tool("openssl")) else { return };
    shop.chart("web", "1.0.0", "web");
    shop.helm("package web -d site").succeeds();
    shop.helm("repo index site").succeeds();
    let pki = ferry_testkit::Pki::generate();
    let (certificate, key) = pki.server();
    let server = openssl.line("s_server -WWW -accept 127.0.0.1:0 -cert").arg(certificate).arg("-key").arg(key);
    let mut server = server.dir(shop.bastion.path("site")).spawn();
    let url = format!("https://{}", server.wait_for("ACCEPT").rsplit(' ').next().unwrap().trim());

    shop.ask_for(json!({"repositories": [{"name": "acme", "url": url}]}));
    shop.plan().exits(1).stderr_has("`caFile`");
    shop.plan().env("SSL_CERT_FILE", pki.ca()).succeeds();
    shop.plan().arg("--src-tls-verify=false").succeeds();
    shop.ask_for(json!({"repositories": [{"name": "acme", "url": url, "caFile": pki.ca()}]}));
    shop.plan().succeeds();
}

#[test]
fn the_login_of_helm_repo_add_is_used() {
    let Some(shop) = Shop::with(&["web"]) else { return };
    shop.chart("web", "1.0.0", "web");
    shop.helm("package web -d site").succeeds();
    shop.helm("repo index site").succeeds();
    let root = shop.bastion.path("site");
    let site = Proxy::start(&shop.bastion.upstream, move |request| {
        // me:p%41@s
        match (
            request.headers.get("authorization").map(String::as_str),
            fs::read(root.join(request.path.rsplit('/').next().unwrap())),
        ) {
            (Some("Basic bWU6cCU0MUBz"), Ok(content)) => Response::new(200).body(content),
            _ => Response::new(401),
        }
    });
    let url = format!("http://{}/site", site.host());
    shop.ask_for(json!({"repositories": [{"name": "acme", "url": url, "charts": [{"name": "web"}]}]}));
    let plan = shop.plan().env("HOME", shop.bastion.path("home"));
    plan.exits(1).stderr_has("helm repo add");
    shop.helm(format!("repo add other {url}/ --username me --password p%41@s")).succeeds();
    plan.succeeds();
    assert!(!fs::read_to_string(shop.bastion.path("ferry.lock")).unwrap().contains("me:p"));
}

#[test]
fn a_repository_is_reached_as_a_registry_is() {
    let Some(shop) = Shop::with(&[]) else { return };
    let [repository, outside] = [(); 2].map(|()| Proxy::start(&shop.bastion.upstream, |_| Response::new(503)));
    // Linux takes this to loopback, yet it is no loopback address, which would never be proxied.
    let host = repository.host().replace("127.0.0.1", "0.0.0.0");
    shop.ask_for(
        json!({"repositories": [{"name": "site", "url": format!("http://{host}"), "charts": [{"name": "web"}]}]}),
    );
    for (exempt, retries, expected) in [("other.test", 0, [0, 1]), (&host, 0, [1, 0]), (&host, 2, [3, 0])] {
        repository.reset();
        outside.reset();
        let plan = shop.plan().line(format!("--retry-times {retries} --retry-delay 1ms"));
        plan.env("HTTP_PROXY", outside.host()).env("NO_PROXY", exempt).exits(1);
        assert_eq!([&repository, &outside].map(|it| it.requests("GET", "index.yaml").len()), expected, "{exempt}");
    }
}
