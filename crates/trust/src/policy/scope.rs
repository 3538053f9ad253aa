//! Scopes: the part of the name space that a rule covers.

use ferry_oci::{Digest, Reference, is_host};

/// The scope of every image that no other scope covers.
pub(super) const EVERYTHING: &str = "";

/// The scopes that cover an image, most specific first. ferry pins every image, so its digest always counts.
pub fn covering(image: &Reference, digest: Digest) -> Vec<String> {
    let name = image.name();
    let mut scopes = vec![format!("{name}@{digest}")];
    scopes.extend(image.tag().or(image.digest().is_none().then_some("latest")).map(|tag| format!("{name}:{tag}")));
    scopes.push(name.clone());
    scopes.extend(name.rmatch_indices('/').map(|(at, _)| name[..at].to_owned()));
    let domain = image.host().split(':').next().unwrap_or_default();
    scopes.extend(domain.match_indices('.').map(|(at, _)| format!("*{}", &domain[at..])));
    scopes.push(EVERYTHING.to_owned());
    scopes
}

/// Says why a scope can cover no image. Such a rule would let its images fall through to a weaker one.
pub(super) fn validate(scope: &str) -> Result<(), String> {
    if scope == EVERYTHING || scope.strip_prefix("*.").is_some_and(|domain| is_host(domain) && !domain.contains(':')) {
        return Ok(());
    }
    if scope.contains('*') {
        return Err(
            "`*` can only start a host, as in `*.example.com`; a namespace covers all that is below it".to_owned()
        );
    }
    if scope.ends_with('/') {
        return Err("leave out the last `/`".to_owned());
    }
    // A host or a namespace is valid if the name of an image below it would be.
    let is_one_image = scope.split_once('/').is_some_and(|(_, path)| path.contains([':', '@']));
    let below = if is_one_image { "" } else { "/a/b" };
    let image: Reference =
        format!("{scope}{below}").parse().map_err(|error: ferry_oci::ReferenceError| error.to_string())?;
    if image.tag().is_some() && image.digest().is_some() {
        return Err("give a tag or a digest, not both".to_owned());
    }
    let normal = image.to_string();
    match normal.strip_suffix(below) {
        Some(normal) if normal != scope => {
            // Alone, `nginx` is an official image and not a namespace.
            let full = scope.parse::<Reference>().ok().filter(|_| !scope.contains(['/', '.', ':']));
            Err(format!("write the name in full, as `{}`", full.map_or(normal.to_owned(), |image| image.name())))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scopes_run_from_the_digest_to_everything() {
        let digest = Digest::of(b"");
        let scopes = covering(&"r.example.com:5000/a/b:1".parse().unwrap(), digest);
        let by_digest = format!("r.example.com:5000/a/b@{digest}");
        let host = "r.example.com:5000";
        let (tag, repository, namespace) = (format!("{host}/a/b:1"), format!("{host}/a/b"), format!("{host}/a"));
        assert_eq!(scopes, [&by_digest, &tag, &repository, &namespace, host, "*.example.com", "*.com", ""]);
        for scope in scopes {
            assert_eq!(validate(&scope), Ok(()), "{scope}");
        }
    }

    #[test]
    fn a_scope_that_covers_nothing_is_explained() {
        for (scope, advice) in [
            ("quay.io/acme/*", "namespace covers"),
            ("quay.io/acme/", "last `/`"),
            ("docker://quay.io/acme", "scheme"),
            ("nginx", "`docker.io/library/nginx`"),
            ("acme/app", "`docker.io/acme/app`"),
            ("index.docker.io", "`docker.io`"),
            ("Quay.io/acme", "`quay.io/acme`"),
            ("docker.io/nginx:1", "`docker.io/library/nginx:1`"),
            ("quay.io/Acme", "lower-case"),
        ] {
            assert!(validate(scope).is_err_and(|error| error.contains(advice)), "{scope}: {:?}", validate(scope));
        }
    }
}
