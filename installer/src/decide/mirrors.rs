//! Where an image is found on the inside.

use ferry_oci::Reference;
use ferry_olm::images;

use crate::api::{Mirror, Problem, Reason, Revision};

/// The source of the rule that `bootstrap`'s registry stands for: any host.
pub const ANY_HOST: &str = "*";

/// The name of `image` in the mirror, with its tag and digest.
///
/// It stays where it is if there are no rules, or if it is on the inside already. Otherwise one that no rule covers
/// has no place, so that nothing outside is ever asked.
pub fn locate(mirrors: &[Mirror], image: &Reference) -> Option<Reference> {
    by_name(mirrors, image).or_else(|| {
        let default = mirrors.iter().find(|rule| rule.source == ANY_HOST)?;
        by_rule(&[Mirror { source: image.host().to_owned(), mirror: default.mirror.clone() }], image)
    })
}

fn by_name(mirrors: &[Mirror], image: &Reference) -> Option<Reference> {
    let is_inside = mirrors.is_empty() || mirrors.iter().any(|rule| rule.host() == image.host());
    by_rule(mirrors, image).or_else(|| is_inside.then(|| image.clone()))
}

fn by_rule(mirrors: &[Mirror], image: &Reference) -> Option<Reference> {
    let rule = |it: &Mirror| images::Mirror { source: it.source.clone(), mirror: it.mirror.clone() };
    images::mirrored(&Vec::from_iter(mirrors.iter().map(rule)), image)
}

/// The rules that `images` need beside `new`, which take the place of `old`. A newer archive may have none for a host
/// that only an old version uses. Where the mirror has moved, they lead to its new place.
pub fn still_needed(old: &[Mirror], new: &[Mirror], images: &[Reference]) -> Vec<Mirror> {
    let is_one_place = |rules: &[Mirror]| rules.windows(2).all(|pair| pair[0].mirror == pair[1].mirror);
    let moved = |place: &String| {
        let is_twin = |rule: &&Mirror| old.iter().any(|it| it.mirror == *place && it.source == rule.source);
        let twin = new.iter().find(is_twin).or(new.first().filter(|_| is_one_place(old) && is_one_place(new)));
        twin.map_or(place, |rule| &rule.mirror).clone()
    };
    // An image that was named by its place in the mirror moves with it.
    let places = old.iter().map(|rule| &rule.mirror).filter(|place| moved(place) != **place);
    let sources = old.iter().map(|rule| (&rule.source, &rule.mirror)).chain(places.map(|place| (place, place)));
    let homeless = Vec::from_iter(images.iter().filter(|image| by_name(new, image).is_none()));
    let mut needed = Vec::new();
    for rule in sources.map(|(source, place)| Mirror { source: source.clone(), mirror: moved(place) }) {
        if !needed.contains(&rule) && homeless.iter().any(|it| by_rule(std::slice::from_ref(&rule), it).is_some()) {
            needed.push(rule);
        }
    }
    needed
}

/// The names outside that `mirrors` lead to `image`. There may be several, since a mirror's path drops the host.
pub fn originals(mirrors: &[Mirror], image: &Reference) -> Vec<Reference> {
    let name = image.to_string();
    let original = |rule: &Mirror| {
        let rest = name.strip_prefix(rule.mirror.trim_end_matches('/'))?;
        let original = format!("{}{rest}", rule.source.trim_end_matches('/')).parse().ok()?;
        (rest.starts_with(['/', ':', '@']) && locate(mirrors, &original).as_ref() == Some(image)).then_some(original)
    };
    mirrors.iter().filter_map(original).collect()
}

pub fn require(mirrors: &[Mirror], image: &Reference) -> Result<Reference, Problem> {
    locate(mirrors, image).ok_or_else(|| {
        let message = format!("no rule in the Catalog's spec.mirrors covers {image}. Import an archive that has it.");
        Problem::new(Reason::ImageNotMirrored, message)
    })
}

pub fn parse(name: &str) -> Result<Reference, Problem> {
    name.parse().map_err(|error| Problem::new(Reason::InvalidImage, format!("`{name}` is no image name: {error}")))
}

impl Mirror {
    pub fn host(&self) -> &str {
        self.mirror.split('/').next().unwrap_or_default()
    }

    pub fn check(&self) -> Result<(), Problem> {
        let names_host = |prefix: &str| {
            let name = format!("{}/image", prefix.trim_end_matches('/'));
            Reference::names_host(&name) && name.parse::<Reference>().is_ok()
        };
        if (self.source == ANY_HOST || names_host(&self.source)) && names_host(&self.mirror) {
            return Ok(());
        }
        let Self { source, mirror } = self;
        Err(Problem::new(
            Reason::InvalidSpec,
            format!("the rule from `{source}` to `{mirror}` needs HOST or HOST/PATH on both sides."),
        ))
    }
}

impl Revision {
    /// Where its bundle is found.
    pub fn mirrored_bundle(&self) -> Result<Reference, Problem> {
        require(&self.access.mirrors, &parse(&self.image)?)
    }

    /// The digest by which the mirror gives the image that has this one.
    pub fn pulled<'a>(&'a self, digest: &'a str) -> &'a str {
        self.stand_ins.get(digest).map_or(digest, String::as_str)
    }

    /// Its bundle and every image that it names, as `MIRROR/PATH[:TAG]@DIGEST`.
    pub fn mirrored_images(&self) -> Vec<String> {
        let pinned = self.images.iter().filter_map(|(name, digest)| {
            Some(locate(&self.access.mirrors, &parse(name).ok()?)?.with_digest(self.pulled(digest).parse().ok()?))
        });
        pinned.chain(self.mirrored_bundle()).map(|image| image.to_string()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_versions_move_with_their_mirror_and_stay_there() {
        let rules = |place: &str, sources: &[&str]| {
            Vec::from_iter(sources.iter().map(|source| Mirror { source: (*source).into(), mirror: place.into() }))
        };
        let images = ["quay.io/a/b:1", "gone.io/c/d:1", "first.inside/m/own/e:1"].map(|it| it.parse().unwrap());
        let mut in_use = rules("first.inside/m", &["quay.io", "gone.io", "unused.io"]);
        for place in ["second.inside/n", "second.inside/n", "third.inside/o"] {
            let new = rules(place, &["quay.io"]);
            in_use = [new.clone(), still_needed(&in_use, &new, &images)].concat();
            let found = images.each_ref().map(|image| locate(&in_use, image).unwrap().to_string());
            assert_eq!(found, ["a/b:1", "c/d:1", "own/e:1"].map(|path| format!("{place}/{path}")));
            assert_eq!(in_use.len(), 3);
        }
    }

    fn located(rules: &[(&str, &str)], image: &str) -> Option<String> {
        let rules: Vec<_> = rules.iter().map(|&(a, b)| Mirror { source: a.into(), mirror: b.into() }).collect();
        locate(&rules, &image.parse().unwrap()).map(|image| image.to_string())
    }

    #[test]
    fn an_image_that_no_rule_covers_is_never_looked_for_outside() {
        let rules = [("quay.io", "in.side/mirror")];
        assert_eq!(located(&rules, "quay.io/acme/db:1").unwrap(), "in.side/mirror/acme/db:1");
        assert_eq!(located(&rules, "in.side/own/db:1").unwrap(), "in.side/own/db:1");
        assert_eq!(located(&rules, "ghcr.io/acme/db:1"), None);
        assert_eq!(located(&[], "ghcr.io/acme/db:1").unwrap(), "ghcr.io/acme/db:1");
    }

    #[test]
    fn the_default_rule_covers_every_host_but_the_mirror_itself() {
        let rules = [(ANY_HOST, "in.side/mirror")];
        assert_eq!(located(&rules, "redis:7").unwrap(), "in.side/mirror/library/redis:7");
        assert_eq!(located(&rules, "in.side/mirror/acme/db:1").unwrap(), "in.side/mirror/acme/db:1");
    }

    #[test]
    fn original_names_are_those_that_lead_to_the_image() {
        let rules = [("quay.io", "in.side/m"), ("ghcr.io/acme", "in.side/m/acme"), ("a.io", "in.side/m/ac")];
        let rules = rules.map(|(a, b)| Mirror { source: a.into(), mirror: b.into() });
        let found = originals(&rules, &"in.side/m/acme/index:1".parse().unwrap());
        assert_eq!(
            Vec::from_iter(found.iter().map(Reference::to_string)),
            ["quay.io/acme/index:1", "ghcr.io/acme/index:1"]
        );
    }

    #[test]
    fn a_rule_names_hosts() {
        let check =
            |source: &str, mirror: &str| Mirror { source: source.into(), mirror: mirror.into() }.check().is_ok();
        assert!(check("quay.io/acme", "in.side:5000"));
        assert!(!check("quay.io", "mirror") && !check("quay.io", "https://in.side/mirror"));
    }
}
