//! What is attached to an image crosses, and is found inside.

use ferry_testkit::{Bundle, Catalog, Cosign, CosignFormat, Image, Program, Registry, Sigstore, tool};

use super::Site;

const PROVENANCE: &str = "https://slsa.dev/provenance/v1";

#[test]
fn everything_attached_crosses_and_the_usual_tools_find_it_inside() {
    let (Some(site), Some(inside), Some(cosign), Some(oras)) =
        (Site::new(), Registry::start(), Cosign::find(), tool("oras"))
    else {
        return;
    };
    let (key, image) = (cosign.generate_key("acme"), Image::multi_arch("app", &["linux/amd64", "linux/arm64"]));
    let upstream = site.upstream.push("acme/app:1", &image);
    for format in CosignFormat::BOTH {
        cosign.sign("acme", format, &upstream);
        cosign.attest("acme", format, PROVENANCE, &upstream);
    }
    let sbom = Image::referrer_of(&image, "application/spdx+json", "the parts");
    let review = Image::referrer_of(&sbom, "application/vnd.acme.review", "the parts are fine");
    site.attach("acme/app", &image, &sbom);
    site.attach("acme/app", &sbom, &review);
    site.select([format!("{}/acme/app:1@{}", site.upstream.host(), image.digest())]);
    site.require(&format!("keys: ['{}'], attestations: [{{predicateType: '{PROVENANCE}'}}]", key.display()));

    site.mirror("out").line("--policy policy.yaml").succeeds().says("1 image signed by key");
    site.verify("out").succeeds().says("1 image signed by key");
    site.import("out", &inside).succeeds();

    let mirrored = format!("{}/mirror/acme/app@{}", inside.host(), image.digest());
    for format in CosignFormat::BOTH {
        cosign.verifying("verify", &key, format).arg(&mirrored).succeeds();
        cosign.verifying("verify-attestation", &key, format).args(["--type", PROVENANCE, &mirrored]).succeeds();
    }
    let discover = |host_and_prefix: &str, way: &str| {
        let of = |subject: &Image| {
            let name = format!("{host_and_prefix}/acme/app@{}", subject.digest());
            let flags = format!("--plain-http --format json --distribution-spec v1.1-referrers-{way}");
            Program::new(oras.path()).line(format!("discover {flags} {name}")).succeeds()
        };
        of(&image).stdout_has(&sbom.digest().to_string()).stdout_has("application/vnd.dev.sigstore.bundle.v0.3+json");
        of(&sbom).stdout_has(&review.digest().to_string());
    };
    discover(&format!("{}/mirror", inside.host()), "tag");

    // `ferry serve` has the referrers API, which that registry lacks.
    let mut server = site.ferry("serve out --key ferry.pub --listen 127.0.0.1:0").spawn();
    let line = server.wait_for("127.0.0.1:");
    let port: String = line.split("127.0.0.1:").nth(1).unwrap().chars().take_while(char::is_ascii_digit).collect();
    let served = format!("127.0.0.1:{port}/acme/app@{}", image.digest());
    for format in CosignFormat::BOTH {
        cosign.verifying("verify", &key, format).arg(&served).succeeds();
    }
    discover(&format!("127.0.0.1:{port}"), "api");
}

#[test]
fn a_bundle_that_names_only_the_child_of_a_signed_index_passes() {
    let Some(site) = Site::new() else { return };
    let (service, host) = (Sigstore::generate(), site.upstream.host());
    let (publisher, image) = (service.key_holder(), Image::multi_arch("app", &["linux/amd64", "linux/arm64"]));
    let (index, child) = (site.upstream.push("app", &image), format!("{host}/app@{}", image.children[0].digest()));
    site.sign(&publisher, CosignFormat::Bundle, "app", &image);
    let catalog = Catalog::new()
        .bundle(Bundle::new("both", "1.0.0").related_image(&child).related_image(&index))
        .bundle(Bundle::new("alone", "1.0.0").related_image(&child));
    site.write("imageset.yaml", catalog.publish(&site.upstream, "catalogs/test:v1").imageset(&[]));
    site.write("acme.pub", publisher.public_key_pem());
    site.write("policy.yaml", format!("{{default: accept, rules: [{{images: ['{host}/app'], keys: [acme.pub]}}]}}"));
    for output in [site.mirror("out").line("--policy policy.yaml").succeeds(), site.verify("out").succeeds()] {
        output.says("2 images signed by key").never_says("warning");
    }
}
