//! `signedIdentity`: which image name a legacy signature must state. The meanings are those of containers-policy.json(5).

use ferry_oci::Reference;
use serde::Deserialize;

/// The empty variants have braces because serde refuses unknown fields only in struct variants.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub(crate) enum NameRule {
    MatchRepoDigestOrExact {},
    MatchExact {},
    MatchRepository {},
    ExactReference {
        docker_reference: Reference,
    },
    ExactRepository {
        docker_repository: Reference,
    },
    RemapIdentity {
        prefix: String,
        signed_prefix: String,
    },
    /// ferry's own addition: any name, as with `cosign verify`.
    Any {},
}

impl NameRule {
    /// Says why no signature could ever meet the rule.
    pub fn validate(&self) -> Result<(), String> {
        match self {
            Self::ExactReference { docker_reference: name } if is_bare(name) => {
                Err(format!("`dockerReference` needs a tag or a digest, and `{name}` has neither"))
            }
            Self::RemapIdentity { prefix, signed_prefix } => {
                [prefix, signed_prefix].into_iter().try_for_each(|prefix| {
                    let (host, path) = prefix.split_once('/').unwrap_or((prefix, "any"));
                    match ferry_oci::is_host(host) && ferry_oci::is_repository(path) {
                        true => Ok(()),
                        false => Err(format!("the prefix `{prefix}` is not a host, a namespace or a repository")),
                    }
                })
            }
            _ => Ok(()),
        }
    }

    /// The rule, unless it binds nothing.
    pub fn binding(self) -> Option<Self> {
        Some(self).filter(|rule| *rule != Self::Any {})
    }

    pub fn accepts(&self, image: &Reference, signed: &str) -> bool {
        let Ok(signed) = signed.parse::<Reference>() else { return matches!(self, Self::Any {}) };
        match self {
            Self::Any {} => true,
            Self::MatchRepoDigestOrExact {} => repository_for_digest_else_exact(image, &signed),
            Self::MatchExact {} => spellings(image).contains(&signed),
            Self::MatchRepository {} => signed.name() == image.name(),
            Self::ExactReference { docker_reference } => signed == *docker_reference,
            Self::ExactRepository { docker_repository } => signed.name() == docker_repository.name(),
            Self::RemapIdentity { prefix, signed_prefix } => remap(image, prefix, signed_prefix)
                .is_some_and(|image| repository_for_digest_else_exact(&image, &signed)),
        }
    }
}

/// What to do about a valid signature that states a name which the rule does not allow.
pub(crate) fn fix_for_name(image: &Reference, signed: &str) -> String {
    match signed.parse::<Reference>() {
        Ok(signed) if signed.name() == image.name() => {
            r#"to accept any name in the repository, as cosign's signatures need, give the rule "signedIdentity": {"type": "matchRepository"}"#.to_owned()
        }
        Ok(signed) => format!(
            r#"if the publisher signs under that name, give the rule "signedIdentity": {{"type": "exactRepository", "dockerRepository": "{}"}}"#,
            signed.name()
        ),
        Err(_) => "ask the publisher to sign the image under its own name".to_owned(),
    }
}

fn is_bare(name: &Reference) -> bool {
    name.tag().is_none() && name.digest().is_none()
}

fn repository_for_digest_else_exact(image: &Reference, signed: &Reference) -> bool {
    match image.digest() {
        Some(_) => !is_bare(signed) && signed.name() == image.name(),
        None => spellings(image).contains(signed),
    }
}

/// The full names that mean this image: `repo:tag@digest` has three, and a bare repository means `latest`.
fn spellings(image: &Reference) -> Vec<Reference> {
    let by_digest = image.digest().map(|digest| image.bare().with_digest(digest));
    let tag = image.tag().or(is_bare(image).then_some("latest"));
    let by_tag = tag.and_then(|tag| image.bare().with_tag(tag).ok());
    by_digest.into_iter().chain(by_tag).chain((!is_bare(image)).then(|| image.clone())).collect()
}

fn remap(image: &Reference, prefix: &str, signed_prefix: &str) -> Option<Reference> {
    match image.name().strip_prefix(prefix) {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            image.to_string().replacen(prefix, signed_prefix, 1).parse().ok()
        }
        _ => Some(image.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_means_what_it_means_to_podman() {
        let digest = format!("sha256:{}", "ab".repeat(32));
        let remap = "remapIdentity, prefix: inside.test/m, signedPrefix: quay.io";
        for (rule, image, signed, accepted) in [
            ("matchRepoDigestOrExact", "quay.io/a/b:1", "quay.io/a/b:1", true),
            ("matchRepoDigestOrExact", "quay.io/a/b:1", "quay.io/a/b:2", false),
            ("matchRepoDigestOrExact", "quay.io/a/b:1", "quay.io/a/b", false),
            ("matchRepoDigestOrExact", "quay.io/a/b", "quay.io/a/b:latest", true),
            ("matchRepoDigestOrExact", "quay.io/a/b@D", "quay.io/a/b:2", true),
            ("matchRepoDigestOrExact", "quay.io/a/b:1@D", "quay.io/a/b:2", true),
            ("matchRepoDigestOrExact", "quay.io/a/b@D", "quay.io/a/b", false),
            ("matchRepoDigestOrExact", "quay.io/a/b@D", "quay.io/a/c:1", false),
            ("matchExact", "quay.io/a/b@D", "quay.io/a/b:1", false),
            ("matchExact", "quay.io/a/b:1@D", "quay.io/a/b:1", true),
            ("matchExact", "quay.io/a/b", "quay.io/a/b", false),
            ("matchRepository", "nginx:1", "index.docker.io/library/nginx", true),
            ("matchRepository", "quay.io/a/b:1", "quay.io/a/bc", false),
            ("matchRepository", "quay.io/a/b:1", "", false),
            ("exactReference, dockerReference: 'x.test/y:1'", "quay.io/a/b:1", "x.test/y:1", true),
            ("exactReference, dockerReference: 'x.test/y:1'", "quay.io/a/b:1", "quay.io/a/b:1", false),
            ("exactRepository, dockerRepository: x.test/y", "quay.io/a/b:1", "x.test/y", true),
            ("exactRepository, dockerRepository: x.test/y", "quay.io/a/b:1", "x.test/z", false),
            (remap, "inside.test/m/a:1", "quay.io/a:1", true),
            (remap, "inside.test/m/a:1", "inside.test/m/a:1", false),
            (remap, "inside.test/ma:1", "inside.test/ma:1", true),
            ("any", "quay.io/a/b:1", "", true),
        ] {
            let parsed: NameRule = serde_saphyr::from_str(&format!("{{type: {rule}}}")).unwrap();
            let reference = image.replace('D', &digest).parse().unwrap();
            assert_eq!(parsed.accepts(&reference, signed), accepted, "{rule}: {image} signed as {signed}");
        }
    }
}
