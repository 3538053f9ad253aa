//! Asks a token service for a bearer token: by Docker's GET, or by OAuth's POST for an identity token.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use ferry_http::header::HeaderValue;
use ferry_http::{Method, Outgoing, Transport, Url, host};
use serde::Deserialize;
use tokio::time::Instant;

use crate::credentials::Secret;
use crate::{Error, ErrorKind, Result};

const TOKEN_LIMIT: u64 = 1 << 20;

/// A token service, as a challenge names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Service {
    pub realm: String,
    pub name: Option<String>,
}

pub(crate) struct Token {
    pub header: HeaderValue,
    renew_at: Instant,
}

impl Token {
    pub(crate) fn is_due(&self) -> bool {
        self.renew_at <= Instant::now()
    }
}

impl Service {
    pub(crate) async fn fetch(
        &self,
        transport: &Transport,
        scopes: &[String],
        secret: Option<&Secret>,
    ) -> Result<Token> {
        #[derive(Deserialize)]
        struct Issued {
            token: Option<String>,
            access_token: Option<String>,
            expires_in: Option<serde_json::Value>,
        }

        let realm = Url::parse(&self.realm).map_err(|_| Error::refused("the registry names no valid token service"))?;
        let (host, asked) = (host(&realm), Instant::now());
        let reply = transport.send(request(realm, self.name.as_deref(), scopes, secret)?).await?;
        if !reply.status().is_success() {
            let error = reply.into_error().await;
            // OAuth refuses with 400, and the token service's 404 says nothing about the image.
            return Err(if matches!(error.status(), Some(400 | 404)) {
                error.with_kind(ErrorKind::Denied)
            } else {
                error
            });
        }
        let no_token = || Error::refused(format!("the token service at {host} sent no token"));
        let issued: Issued = serde_json::from_slice(&reply.bytes(TOKEN_LIMIT).await?).map_err(|_| no_token())?;
        let token = [issued.token, issued.access_token].into_iter().flatten().find(|token| !token.is_empty());
        let token = token.ok_or_else(no_token)?;
        let life = issued.expires_in.and_then(|seconds| seconds.as_u64()).filter(|seconds| *seconds > 0);
        let life = life.or_else(|| claimed_life(&token)).unwrap_or(60);
        Ok(Token { header: bearer(&token)?, renew_at: asked + Duration::from_secs(life.min(86_400)) * 3 / 4 })
    }
}

/// Quay gives a token's life only in the token. Both times are the server's, so this machine's clock plays no part.
fn claimed_life(token: &str) -> Option<u64> {
    let claims: serde_json::Value =
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()?;
    claims["exp"].as_u64()?.checked_sub(claims["iat"].as_u64()?).filter(|seconds| *seconds > 0)
}

fn request(mut url: Url, service: Option<&str>, scopes: &[String], secret: Option<&Secret>) -> Result<Outgoing> {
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

pub(crate) fn basic(secret: &Secret) -> Option<Result<HeaderValue>> {
    let Secret::Password { user, password } = secret else { return None };
    Some(sensitive(format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))))
}

pub(crate) fn bearer(token: &str) -> Result<HeaderValue> {
    sensitive(format!("Bearer {token}"))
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
    fn reads_the_life_of_a_jwt_and_of_nothing_else() {
        let life = |claims: &str| claimed_life(&format!("e30.{}.c2ln", URL_SAFE_NO_PAD.encode(claims)));
        assert_eq!(life(r#"{"iat": 1700000000, "exp": 1700003600}"#), Some(3600));
        assert_eq!([r#"{"iat": 9, "exp": 8}"#, r#"{"exp": 8}"#, "[]", "{"].map(life), [None; 4]);
        assert_eq!(claimed_life("opaque"), None);
    }
}
