//! Servers that the real one cannot be made to act like, in simulated time.

use std::convert::Infallible;

use ::kube::Client;
use ::kube::client::Body;
use hyper::header::{ETAG, IF_NONE_MATCH};
use serde_json::{Value, json};

use super::*;

/// By path. A path that is missing gets 403, and one with `null` gets no reply. Watches fail.
type Documents = Arc<Mutex<BTreeMap<&'static str, Value>>>;
type Statuses = Arc<Mutex<Vec<u16>>>;

/// Also returns the status of each reply for `/apis`.
fn start(documents: &Documents) -> (Discovery, Statuses) {
    let (documents, statuses) = (documents.clone(), Statuses::default());
    let logged = statuses.clone();
    let service = tower::service_fn(move |request: hyper::Request<Body>| {
        let document = documents.lock().get(request.uri().path()).cloned();
        let text = document.clone().unwrap_or_default().to_string();
        let etag = text.len().to_string();
        let status = match (&document, request.headers().get(IF_NONE_MATCH)) {
            (None, _) => 403,
            _ if request
                .uri()
                .query()
                .is_some_and(|it| it.contains("watch=")) =>
            {
                500
            }
            (_, Some(known)) if *known == etag => 304,
            (Some(document), _) => document["code"].as_u64().unwrap_or(200) as u16,
        };
        if request.uri().path() == "/apis" {
            logged.lock().push(status);
        }
        async move {
            if document == Some(Value::Null) {
                std::future::pending::<()>().await;
            }
            let response = hyper::Response::builder().status(status).header(ETAG, etag);
            Ok::<_, Infallible>(response.body(Body::from(text.into_bytes())).unwrap())
        }
    });
    let watches = Watches {
        client: Client::new(service, "default"),
        changed: Arc::default(),
        expect_refusals: true,
    };
    let interest = Interest {
        is_kind: |_, plural| plural.ends_with("policies"),
        is_group: |group| group.ends_with(".test"),
    };
    (Discovery::start(&watches, interest), statuses)
}

fn aggregated(plurals: &[&str]) -> Value {
    let entry = |plural| {
        let kind = json!({ "kind": "Policy" });
        json!({ "resource": plural, "responseKind": kind, "scope": "Cluster", "verbs": ["list"] })
    };
    let resources = Vec::from_iter(plurals.iter().map(entry));
    let versions = json!([{ "version": "v1", "resources": resources }]);
    let stale = json!([{ "version": "v1", "freshness": "Stale" }]);
    json!({ "items": [
        { "metadata": { "name": "down.test" }, "versions": stale },
        { "metadata": { "name": "cni.test" }, "versions": versions },
    ]})
}

/// A list that has a lower `version` than the last is read anew.
fn set_crds(documents: &Documents, version: &str, names: &[&str]) {
    let crd = |name| json!({ "metadata": { "name": name, "resourceVersion": version } });
    let items = Vec::from_iter(names.iter().map(crd));
    let list = json!({ "metadata": { "resourceVersion": version }, "items": items });
    let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    documents.lock().insert(path, list);
}

fn offers(discovery: &Discovery) -> Vec<String> {
    let describe = |offer: Offer| {
        let (name, is_namespaced) = (offer.name(), offer.resource.is_namespaced);
        format!("{} {name} {:?} {is_namespaced}", offer.kind, offer.versions)
    };
    discovery.found().offers.into_iter().map(describe).collect()
}

#[tokio::test(start_paused = true)]
async fn without_the_right_to_crds_a_new_kind_is_found_by_polling() {
    let documents = Documents::default();
    documents.lock().insert("/apis", aggregated(&["widgets"]));
    let (discovery, statuses) = start(&documents);
    sleep(Duration::from_secs(100)).await;
    assert_eq!(discovery.found().state, WatchState::Listed);
    assert!(offers(&discovery).is_empty());
    let polls = statuses.lock().split_off(1);
    assert!((9..=20).contains(&polls.len()) && polls.iter().all(|&status| status == 304));
    assert_eq!(
        discovery.missing_rights(),
        ["list and watch customresourcedefinitions.apiextensions.k8s.io"]
    );

    (documents.lock()).insert("/apis", aggregated(&["widgets", "policies"]));
    sleep(PAUSE_WITHOUT_CRDS).await;
    assert_eq!(
        offers(&discovery),
        [r#"Policy policies.cni.test ["v1"] false"#]
    );
}

#[tokio::test(start_paused = true)]
async fn an_older_server_is_asked_group_by_group_and_those_that_are_down_are_passed_over() {
    let group = |name, versions: &[&str]| {
        let versions = versions.iter().map(|version| json!({ "version": version }));
        json!({ "name": name, "versions": Vec::from_iter(versions) })
    };
    let groups = [
        group("apps", &["v1"]),
        group("silent.test", &["v1"]),
        group("down.test", &["v1"]),
        group("cni.test", &["v2", "v1"]),
    ];
    let resources = json!({ "resources": [
        { "name": "policies", "kind": "Policy", "namespaced": true, "verbs": ["list"] },
        { "name": "policies/status", "kind": "Policy", "namespaced": true, "verbs": ["get"] },
    ]});
    let documents = Documents::default();
    documents.lock().extend([
        ("/apis", json!({ "groups": groups })),
        ("/apis/silent.test/v1", Value::Null),
        ("/apis/down.test/v1", json!({ "code": 503 })),
        ("/apis/cni.test/v2", resources.clone()),
        ("/apis/cni.test/v1", json!({ "code": 500 })),
    ]);
    let (discovery, _) = start(&documents);
    sleep(Duration::from_secs(60)).await;
    assert_eq!(discovery.found().state, WatchState::Unknown);

    documents.lock().insert("/apis/cni.test/v1", resources);
    sleep(2 * PAUSE_WITHOUT_CRDS).await;
    assert_eq!(
        offers(&discovery),
        [r#"Policy policies.cni.test ["v2", "v1"] true"#]
    );
}

#[tokio::test(start_paused = true)]
async fn a_failing_watch_of_crds_does_not_deny_a_kind_that_polling_finds() {
    let documents = Documents::default();
    set_crds(&documents, "9", &[]);
    documents.lock().insert("/apis", aggregated(&[]));
    let (discovery, _) = start(&documents);
    sleep(PAUSE_WITHOUT_CRDS).await;
    assert!(!discovery.is_pending());

    documents.lock().insert("/apis", aggregated(&["policies"]));
    sleep(PAUSE_WITHOUT_CRDS).await;
    assert!(discovery.found().has("policies.cni.test"));
    assert_eq!(discovery.has_crd("policies.cni.test"), None);
}

#[tokio::test(start_paused = true)]
async fn failing_discovery_matters_only_once_a_crd_is_new() {
    let documents = Documents::default();
    let (unserved, new) = ("policies.down.test", "policies.cni.test");
    set_crds(&documents, "9", &[unserved]);
    documents.lock().insert("/apis", aggregated(&[]));
    let (discovery, _) = start(&documents);
    let misses_a_crd = async || {
        sleep(3 * PAUSE_WITHOUT_CRDS).await;
        discovery.found().misses_a_crd
    };
    assert!(!misses_a_crd().await);
    documents.lock().insert("/apis", json!({ "code": 500 }));
    assert!(!misses_a_crd().await);
    set_crds(&documents, "8", &[unserved, new]);
    assert!(misses_a_crd().await);
    documents.lock().insert("/apis", aggregated(&["policies"]));
    assert!(!misses_a_crd().await);
}
