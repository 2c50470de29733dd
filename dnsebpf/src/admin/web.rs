//! Applies `prometheus`'s web configuration to a port: TLS, passwords, a rate limit and headers.

use std::collections::VecDeque;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, WWW_AUTHENTICATE};
use hyper::{Response, StatusCode};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};
use tokio_rustls::TlsAcceptor;

use crate::config::read_text;
use crate::config::web::{RateLimit, WebConfig};
use crate::stream::Stream;

/// A connection has the files read again once they were read this long ago.
const REREAD_AFTER: Duration = Duration::from_secs(1);
/// Handshakes run on the thread that answers queries, so they start at least this far apart.
const HANDSHAKE_INTERVAL: Duration = Duration::from_millis(20);
/// After hashing a password, the next one waits this many times as long as that took.
const HASHING_PAUSE: u32 = 9;
const MAX_KNOWN_LOGINS: usize = 64;

pub(super) struct Web {
    path: PathBuf,
    files: tokio::sync::Mutex<Files>,
    /// When the requests so far would have ended, had they kept to the rate limit.
    paced_until: Mutex<Instant>,
    /// Digests of the credentials that were right, each with its hash.
    known_logins: Mutex<VecDeque<[u8; 32]>>,
    /// When the next password may be hashed. It is locked while one is.
    next_hashing: Arc<tokio::sync::Mutex<Instant>>,
}

struct Files {
    last_good: Option<Arc<WebConfig>>,
    last_error: Option<String>,
    next_read: Instant,
    next_handshake: Instant,
}

/// One client's connection, with the configuration that it began under.
pub(super) struct Session {
    web: Arc<Web>,
    config: Arc<WebConfig>,
}

impl Web {
    pub fn new(path: PathBuf) -> Arc<Self> {
        let now = Instant::now();
        let files = Files {
            last_good: None,
            last_error: None,
            next_read: now,
            next_handshake: now,
        };
        Arc::new(Self {
            path,
            files: files.into(),
            paced_until: now.into(),
            known_logins: Mutex::default(),
            next_hashing: Arc::new(now.into()),
        })
    }

    /// `None` if the handshake fails, or the files have never been usable.
    pub async fn accept(self: Arc<Self>, stream: TcpStream) -> Option<(Box<dyn Stream>, Session)> {
        let config = self.config().await?;
        let stream: Box<dyn Stream> = match config.tls.clone() {
            Some(tls) => Box::new(TlsAcceptor::from(tls).accept(stream).await.ok()?),
            None => Box::new(stream),
        };
        Some((stream, Session { web: self, config }))
    }

    async fn config(&self) -> Option<Arc<WebConfig>> {
        let mut files = self.files.lock().await;
        sleep_until(files.next_handshake).await;
        files.next_handshake = Instant::now() + HANDSHAKE_INTERVAL;
        if Instant::now() >= files.next_read {
            let path = self.path.clone();
            let read = move || WebConfig::read(&path, &|path| read_text(File::open(path)?));
            match spawn_blocking(read).await.ok()? {
                Ok(config) => (files.last_good, files.last_error) = (Some(config.into()), None),
                Err(error) => {
                    let error = format!("{error:#}");
                    if files.last_error.replace(error.clone()).as_ref() != Some(&error) {
                        tracing::warn!("prometheus: {error}");
                    }
                }
            }
            files.next_read = Instant::now() + REREAD_AFTER;
        }
        files.last_good.clone()
    }

    fn is_within(&self, limit: RateLimit) -> bool {
        let (mut paced_until, now) = (self.paced_until.lock(), Instant::now());
        let until = now.max(*paced_until) + limit.interval;
        let is_within = until - now <= limit.interval.saturating_mul(limit.burst);
        if is_within {
            *paced_until = until;
        }
        is_within
    }

    /// bcrypt is slow by design, so guesses may take only a tenth of a core.
    async fn verify(&self, password: Vec<u8>, hash: String) -> bool {
        let mut next = self.next_hashing.clone().lock_owned().await;
        sleep_until(*next).await;
        let verify = move || {
            let started = Instant::now();
            let is_right = bcrypt::verify(password, &hash).unwrap_or(false);
            *next = Instant::now() + started.elapsed() * HASHING_PAUSE;
            is_right
        };
        spawn_blocking(verify).await.unwrap_or(false)
    }
}

impl Session {
    /// Awaits `response` only if the request with these headers may have it.
    pub async fn guard<B: Default>(
        &self,
        headers: &HeaderMap,
        response: impl Future<Output = Response<B>>,
    ) -> Response<B> {
        let mut refusal = Response::default();
        if (self.config.rate_limit).is_some_and(|limit| !self.web.is_within(limit)) {
            *refusal.status_mut() = StatusCode::TOO_MANY_REQUESTS;
            return refusal;
        }
        let is_allowed = self.config.users.is_empty() || self.logs_in(headers).await == Some(true);
        let mut response = if is_allowed {
            response.await
        } else {
            *refusal.status_mut() = StatusCode::UNAUTHORIZED;
            let scheme = HeaderValue::from_static("Basic");
            refusal.headers_mut().insert(WWW_AUTHENTICATE, scheme);
            refusal
        };
        for (name, value) in &self.config.headers {
            if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), value.parse()) {
                response.headers_mut().insert(name, value);
            }
        }
        response
    }

    async fn logs_in(&self, headers: &HeaderMap) -> Option<bool> {
        let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let encoded = scheme.eq_ignore_ascii_case("basic").then_some(encoded)?;
        let credentials = BASE64_STANDARD.decode(encoded).ok()?;
        let mut parts = credentials.splitn(2, |&byte| byte == b':');
        let (user, password) = (str::from_utf8(parts.next()?).ok()?, parts.next()?);
        let users = &self.config.users;
        // An unknown user takes as long to refuse as a known one.
        let hash = users.get(user).or(users.values().next())?;
        let login = Sha256::new_with_prefix(hash).chain_update(&credentials);
        let login: [u8; 32] = login.finalize().into();
        let is_known = users.contains_key(user);
        if is_known && self.web.known_logins.lock().contains(&login) {
            return Some(true);
        }
        let is_right = self.web.verify(password.into(), hash.clone()).await && is_known;
        if is_right {
            let mut known = self.web.known_logins.lock();
            known.truncate(MAX_KNOWN_LOGINS - 1);
            known.push_front(login);
        }
        Some(is_right)
    }
}
