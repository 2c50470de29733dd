//! Replies that a real API server cannot be made to give at will, in simulated time.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;
use crate::essential;
use crate::kube::object::Kind;
use crate::kube::relist::Relists;
use crate::kube::table::Watches;

type Log = Arc<Mutex<Vec<String>>>;

/// Gives these replies in turn, and then none. It logs each request, with the second it came in.
fn api(replies: Vec<(u16, Value)>, log: Log) -> Client {
    let (mut replies, started) = (VecDeque::from(replies), Instant::now());
    let service = tower::service_fn(move |request: hyper::Request<Body>| {
        let parameters = request.uri().query().unwrap().split('&');
        let mut position =
            parameters.filter(|p| p.starts_with("continue") || p.starts_with("resourceV"));
        let (position, second) = (
            position.next_back().unwrap_or("list"),
            started.elapsed().as_secs(),
        );
        log.lock().push(format!("{second}s {position}"));
        let reply = replies.pop_front();
        async move {
            let Some((code, body)) = reply else {
                return std::future::pending().await;
            };
            let mut response = hyper::Response::builder().status(code);
            if code == 429 {
                response = response.header(RETRY_AFTER, 30);
            }
            let body = Body::from(body.to_string().into_bytes());
            Ok::<_, Infallible>(response.body(body).unwrap())
        }
    });
    Client::new(service, "default")
}

fn object(name: &str) -> Value {
    json!({ "metadata": { "name": name, "resourceVersion": name } })
}

fn page(name: &str, token: &str) -> (u16, Value) {
    let metadata = json!({ "resourceVersion": name, "continue": token });
    (
        200,
        json!({ "metadata": metadata, "items": [object(name)] }),
    )
}

async fn requests_and_changes(replies: Vec<(u16, Value)>) -> String {
    let (log, relists) = (Log::default(), Relists::new(1));
    let (client, changes) = (api(replies, log.clone()), log.clone());
    let report = move |change| {
        changes.lock().push(match change {
            Change::ListStarted => "start".into(),
            Change::Put(object) | Change::TooLarge(object) => format!("+{}", object.name()),
            Change::Remove(object) => format!("-{}", object.name()),
            Change::ListEnded => "end".into(),
            Change::Failed(failure) => failure.cause,
        });
    };
    let watch = follow(
        client,
        Query::all(Kind::Service),
        relists.subscribe(),
        Box::new(report),
    );
    let _ = tokio::time::timeout(Duration::from_secs(60), watch).await;
    log.lock().join(", ")
}

#[tokio::test(start_paused = true)]
async fn a_list_is_read_page_by_page_and_a_watch_resumes_after_its_last_event() {
    let deleted = json!({ "type": "DELETED", "object": object("c") });
    assert_eq!(
        requests_and_changes(vec![page("a", "next"), page("b", ""), (200, deleted)]).await,
        "0s list, start, +a, 0s continue=next, +b, end, 0s resourceVersion=b, -c, 0s resourceVersion=c"
    );
}

#[tokio::test(start_paused = true)]
async fn an_expired_version_is_listed_again_and_is_no_failure() {
    let event = json!({ "type": "ERROR", "object": { "code": 410, "message": "too old" } });
    for expired in [(410, json!({})), (200, event)] {
        assert_eq!(
            requests_and_changes(vec![page("a", ""), expired]).await,
            "0s list, start, +a, end, 0s resourceVersion=a, 0s list"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_server_is_left_alone_for_as_long_as_it_asks() {
    let busy = (429, json!({ "message": "busy" }));
    assert_eq!(
        requests_and_changes(vec![busy]).await,
        "0s list, busy, 30s list"
    );
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_watch_stops_the_daemon() {
    let watches = Watches {
        client: api(vec![page("a", "")], Log::default()),
        changed: Arc::default(),
        expect_refusals: false,
    };
    let relists = Relists::new(1).subscribe();
    watches.start(Query::all(Kind::Pod), relists, |_| panic!("on purpose"));
    sleep(Duration::from_secs(1)).await;
    assert!(essential::has_panicked("API watch"));
}
