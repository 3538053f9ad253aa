//! Answers a registry's challenge: Basic, or Bearer with tokens kept for each set of scopes.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::{
    Method, Url,
    header::{self, HeaderMap, HeaderValue},
};
use serde::Deserialize;
use tokio::time::Instant;

use crate::{
    Error, ErrorKind, Result,
    credentials::{Credentials, Login, Secret, ask_helper},
    error::Retry,
    gate::lock,
    transport::{Outgoing, Transport},
};

const TOKEN_LIMIT: u64 = 1 << 20;
/// A token has some KiB, and a large job needs one for each repository and each mount.
const MAX_GRANTS: usize = 4096;
/// What is refused this soon after it was obtained has not expired, so asking a helper again would not help.
const FRESH: Duration = Duration::from_secs(10);

/// The rights that a request needs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub repository: String,
    pub actions: &'static str,
    /// The repository that a mount reads from.
    pub also_pull: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Challenge {
    Basic,
    Bearer { realm: String, service: Option<String>, scope: Option<String> },
}

impl Challenge {
    /// Bearer is preferred where both are offered.
    pub(crate) fn parse(headers: &HeaderMap) -> Option<Self> {
        let values = headers.get_all(header::WWW_AUTHENTICATE).into_iter().filter_map(|value| value.to_str().ok());
        let mut found = None;
        for challenge in values.flat_map(|value| http_auth::ChallengeParser::new(value).map_while(Result::ok)) {
            let param = |name: &str| {
                let param = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
                param.map(|(_, value)| value.to_unescaped())
            };
            match (challenge.scheme.to_ascii_lowercase().as_str(), param("realm")) {
                ("bearer", Some(realm)) => {
                    return Some(Self::Bearer { realm, service: param("service"), scope: param("scope") });
                }
                ("basic", _) => found = Some(Self::Basic),
                _ => {}
            }
        }
        found
    }
}

/// What a credential helper said, and when.
type HelperAnswer = (Result<Option<Secret>>, Instant);

#[derive(Default)]
struct Grant {
    token: Option<(HeaderValue, Instant)>,
    /// A scope that the registry named in place of the usual one.
    demanded: Option<String>,
}

pub(crate) struct Authenticator {
    host: String,
    credentials: Arc<Credentials>,
    challenge: Mutex<Option<Challenge>>,
    /// Each grant has its own lock, so one request fetches a token while the others wait for it.
    grants: Mutex<HashMap<Access, Arc<tokio::sync::Mutex<Grant>>>>,
    helper_answers: tokio::sync::Mutex<HashMap<String, HelperAnswer>>,
    /// A login that the token service refused. Repeating it for every image could lock the account.
    refused: Mutex<Option<(Option<Secret>, Error, Instant)>>,
}

impl Authenticator {
    pub(crate) fn new(host: &str, credentials: Arc<Credentials>) -> Self {
        let (challenge, grants, helper_answers, refused) = Default::default();
        Self { host: host.to_owned(), credentials, challenge, grants, helper_answers, refused }
    }

    pub(crate) fn challenged(&self, challenge: Challenge) {
        *lock(&self.challenge) = Some(challenge);
    }

    /// The `Authorization` header for a request, if the registry wants one and there is one to give.
    pub(crate) async fn header(&self, transport: &Transport, access: &Access) -> Result<Option<HeaderValue>> {
        let challenge = lock(&self.challenge).clone();
        match challenge {
            None => Ok(None),
            Some(Challenge::Basic) => self.secret(&access.repository).await?.as_ref().and_then(basic).transpose(),
            Some(Challenge::Bearer { realm, service, .. }) => {
                let grant = self.grant(access);
                let mut grant = grant.lock().await;
                if grant.token.as_ref().is_none_or(|(_, renew_at)| *renew_at <= Instant::now()) {
                    let mut scopes = vec![format!("repository:{}:{}", access.repository, access.actions)];
                    scopes.extend(access.also_pull.iter().map(|from| format!("repository:{from}:pull")));
                    let demanded = grant.demanded.iter().flat_map(|scopes| scopes.split(' '));
                    let extra: Vec<_> = demanded.filter(|scope| !scopes.iter().any(|own| own == scope)).collect();
                    scopes.extend(extra.into_iter().map(str::to_owned));
                    let secret = self.secret(&access.repository).await?;
                    if let Some(Secret::RegistryToken(token)) = secret {
                        return sensitive(format!("Bearer {token}")).map(Some);
                    }
                    let token = self.fetch_token(transport, &realm, service.as_deref(), &scopes, secret).await;
                    grant.token = Some(token.map_err(|error| self.explain(error, &access.repository))?);
                }
                Ok(grant.token.as_ref().map(|(token, _)| token.clone()))
            }
        }
    }

    /// Takes note of a 401, so that the next [`Self::header`] is the best new try.
    pub(crate) async fn rejected(&self, access: &Access, sent: Option<&HeaderValue>, reply: &HeaderMap) {
        let challenge = Challenge::parse(reply);
        let grant = self.grant(access);
        let mut grant = grant.lock().await;
        grant.token.take_if(|(token, _)| Some(&*token) == sent);
        if let Some(Challenge::Bearer { scope, .. }) = &challenge {
            grant.demanded.clone_from(scope);
        }
        if let Some(challenge) = challenge {
            self.challenged(challenge);
        }
        self.forget_helper_answers().await;
    }

    /// Adds to a refusal which login was used and what to do.
    pub(crate) fn explain(&self, error: Error, repository: &str) -> Error {
        if error.kind() != ErrorKind::Denied || error.hint().is_some() {
            return error;
        }
        let host = &self.host;
        error.with_hint(match self.credentials.find(host, repository).unwrap_or_default().last() {
            Some((origin, Login::Helper(name) | Login::AnyHostHelper(name))) => format!(
                "check that `docker-credential-{name} get`, named in {origin}, gives a login for {host} that has the \
                 rights, or run `podman login {host}`"
            ),
            Some((origin, _)) => format!(
                "check that the login for {host} from {origin} is current and has the rights, and that the repository's \
                 name is right"
            ),
            None => format!(
                "no login for {host} was found: run `podman login {host}` or pass --authfile, and check the \
                 repository's name"
            ),
        })
    }

    fn grant(&self, access: &Access) -> Arc<tokio::sync::Mutex<Grant>> {
        let mut grants = lock(&self.grants);
        if grants.len() >= MAX_GRANTS {
            grants.retain(|_, grant| Arc::strong_count(grant) > 1);
        }
        grants.entry(access.clone()).or_default().clone()
    }

    /// Cloud helpers hand out passwords that expire. Returns whether there was an old answer to forget.
    async fn forget_helper_answers(&self) -> bool {
        let mut answers = self.helper_answers.lock().await;
        let before = answers.len();
        answers.retain(|_, (_, asked)| asked.elapsed() < FRESH);
        answers.len() < before
    }

    async fn secret(&self, repository: &str) -> Result<Option<Secret>> {
        for (_, login) in self.credentials.find(&self.host, repository)? {
            let (name, may_fail) = match login {
                Login::Stored(secret) => return Ok(Some(secret)),
                Login::Helper(name) => (name, false),
                Login::AnyHostHelper(name) => (name, true),
            };
            let mut answers = self.helper_answers.lock().await;
            if !answers.contains_key(&name) {
                answers.insert(name.clone(), (ask_helper(&name, &self.host).await, Instant::now()));
            }
            match answers.get(&name).map(|(answer, _)| answer) {
                Some(Ok(Some(secret))) => return Ok(Some(secret.clone())),
                Some(Err(error)) if !may_fail => return Err(error.clone()),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Returns the header's value and the time to renew it.
    async fn fetch_token(
        &self,
        transport: &Transport,
        realm: &str,
        service: Option<&str>,
        scopes: &[String],
        secret: Option<Secret>,
    ) -> Result<(HeaderValue, Instant)> {
        #[derive(Deserialize)]
        struct Issued {
            token: Option<String>,
            access_token: Option<String>,
            expires_in: Option<serde_json::Value>,
        }

        if let Some((_, error, _)) =
            lock(&self.refused).as_ref().filter(|(s, _, at)| *s == secret && at.elapsed() < FRESH)
        {
            return Err(error.clone());
        }
        let realm =
            Url::parse(realm).map_err(|_| Error::refused(format!("{} names no valid token service", self.host)))?;
        let asked = Instant::now();
        let reply = transport.send(token_request(realm, service, scopes, secret.as_ref())?).await?;
        if !reply.status().is_success() {
            let error = reply.into_error().await;
            return Err(match error.status() {
                Some(400 | 401 | 403) if self.forget_helper_answers().await => {
                    error.with_kind(ErrorKind::Denied).with_retry(Retry::After(Duration::ZERO))
                }
                // A 401 that does not name the password may be about this one repository.
                Some(401) if secret.is_some() && error.cause().to_lowercase().contains("password") => {
                    *lock(&self.refused) = Some((secret, error.clone(), Instant::now()));
                    error
                }
                // The token service's 404 says nothing about the image.
                Some(400 | 404) => error.with_kind(ErrorKind::Denied),
                _ => error,
            });
        }
        let issued = serde_json::from_slice::<Issued>(&reply.bytes(TOKEN_LIMIT).await?).ok();
        let no_token = || Error::refused(format!("the token service of {} sent no token", self.host));
        let issued = issued.ok_or_else(no_token)?;
        let token = [issued.token, issued.access_token].into_iter().flatten().find(|token| !token.is_empty());
        let life = issued.expires_in.and_then(|seconds| seconds.as_u64()).filter(|seconds| *seconds > 0).unwrap_or(60);
        let renew_at = asked + Duration::from_secs(life.min(86_400)) * 3 / 4;
        Ok((sensitive(format!("Bearer {}", token.ok_or_else(no_token)?))?, renew_at))
    }
}

fn token_request(mut url: Url, service: Option<&str>, scopes: &[String], secret: Option<&Secret>) -> Result<Outgoing> {
    let service = service.map(|service| ("service", service));
    if let Some(Secret::IdentityToken(token)) = secret {
        let scope = scopes.join(" ");
        let fields =
            [("grant_type", "refresh_token"), ("refresh_token", token), ("client_id", "ferry"), ("scope", &scope)];
        let mut form = url.clone();
        form.query_pairs_mut().clear().extend_pairs(fields).extend_pairs(service);
        let form = form.query().unwrap_or_default().to_owned();
        let mut request = Outgoing::new(Method::POST, url).body("application/x-www-form-urlencoded", form.into());
        request.secret_body = true;
        return Ok(request);
    }
    url.query_pairs_mut().extend_pairs(service).extend_pairs(scopes.iter().map(|scope| ("scope", scope)));
    let mut request = Outgoing::new(Method::GET, url);
    request.authorization = secret.and_then(basic).transpose()?;
    Ok(request)
}

fn basic(secret: &Secret) -> Option<Result<HeaderValue>> {
    let Secret::Password { user, password } = secret else { return None };
    Some(sensitive(format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))))
}

fn sensitive(value: String) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(value).map_err(|_| Error::refused("a token holds control characters"))?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_bearer_among_challenges_with_commas_in_values() {
        let value = r#"Basic realm="a,b", Bearer realm="https://t/x",service="s",scope="repository:a:pull,push""#;
        let headers = HeaderMap::from_iter([(header::WWW_AUTHENTICATE, HeaderValue::from_static(value))]);
        let (service, scope) = (Some("s".to_owned()), Some("repository:a:pull,push".to_owned()));
        assert_eq!(Challenge::parse(&headers), Some(Challenge::Bearer { realm: "https://t/x".into(), service, scope }));
    }
}
