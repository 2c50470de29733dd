//! What configurations of each shape really allocate, from their text to a running `Routing`.

use std::net::Ipv4Addr;
use std::process::Command;

use FragmentKind::{Import, Override, StubDomains};

use super::*;
use crate::config::inputs::{Inputs, Reach};
use crate::config::load::Load;
use crate::config::saved::Saved;
use crate::resolve::{self, Routing, RoutingBuilder, SharedCache};
use crate::simulation::allocations::{Usage, measure};

#[derive(Default)]
struct Sources {
    corefile: String,
    /// The text of the file that `FILE` stands for in the Corefile.
    file: String,
    fragments: Vec<(FragmentKind, String)>,
}

/// A name, a size that loads, and the sources of any size. Names in the sources start with the
/// given word, since equal parts of configurations are shared throughout the process.
type Shape = (&'static str, usize, fn(usize, &str) -> Sources);

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|n| line(n) + "\n").collect()
}

fn ip(n: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x0a00_0000 + n as u32)
}

fn corefile(corefile: String) -> Sources {
    Sources {
        corefile,
        ..Sources::default()
    }
}

fn in_root(count: usize, line: impl Fn(usize) -> String) -> Sources {
    corefile(in_block(&lines(count, line)))
}

fn with_fragments(fragments: impl Iterator<Item = (FragmentKind, String)>) -> Sources {
    Sources {
        fragments: fragments.collect(),
        ..corefile(in_block("prometheus\ncache\nforward . 10.255.0.1"))
    }
}

const NODE_CACHE_BLOCK: &str = "{\nerrors\ncache 30\nreload\nloop\nbind 169.254.20.10 10.96.0.10\n\
    forward . 10.255.0.1 10.255.0.2\nprometheus :9253\n}";

const SHAPES: &[Shape] = &[
    ("node-cache's blocks", 400, |n, x| {
        corefile(lines(n, |i| format!("{x}{i}.example {NODE_CACHE_BLOCK}")))
    }),
    ("empty blocks", 400, |n, x| {
        corefile(lines(n, |i| format!("{x}{i}.example {{\n}}")))
    }),
    ("zones and rules of one block", 400, |n, x| {
        let rules = lines(n / 8, |i| format!("log {x}{i}.example"));
        let keys = lines(n, |i| format!("{x}{i}.example,"));
        corefile(format!("{keys}. {{\nprometheus\ncache\nerrors\n{rules}}}"))
    }),
    ("stub domains with their own servers", 400, |n, x| {
        let stubs: Vec<_> = (0..n)
            .map(|i| format!(r#""{x}{i}.example": ["{}"]"#, ip(i)))
            .collect();
        with_fragments([(StubDomains, format!("{{{}}}", stubs.join(",")))].into_iter())
    }),
    ("imported blocks and hosts keys", 200, |n, x| {
        let block = |i| format!("{x}{i}.example {{\nforward . 10.255.0.2\n}}");
        let hosts = |i| format!("{} host.{x}{i}.example", ip(i));
        with_fragments((0..n).flat_map(|i| [(Import, block(i)), (Import, hosts(i))]))
    }),
    ("imported hosts lines", 4000, |n, x| {
        let hosts = |i| lines(100, |j| format!("{} h{j}.{x}{i}.example", ip(100 * i + j)));
        with_fragments((0..n / 100).map(|i| (Import, hosts(i))))
    }),
    ("overrides", 400, |n, x| {
        let text = |i| format!("rewrite name {x}{i}.example a.example\nforward {x}{i} 10.0.0.1");
        with_fragments((0..n).map(|i| (Override, text(i))))
    }),
    ("one hosts file in many blocks", 4000, |n, x| Sources {
        file: lines(n, |i| format!("{} host-{i}.{x}.example", ip(i))),
        ..corefile(lines(n / 100, |i| {
            format!("z{i} {{\nhosts FILE {{\n10.1.1.1 own.z{i}\n}}\n}}")
        }))
    }),
    ("hosts directives", 1000, |n, x| {
        in_root(n, |i| format!("hosts FILE {{\n10.1.1.1 {x}{i}\n}}"))
    }),
    ("weights", 2000, |n, x| Sources {
        file: lines(n, |i| format!("{x}{i}\n::1 1")),
        ..corefile(in_block("loadbalance weighted FILE"))
    }),
    ("upstreams", 40, |n, _| {
        let upstreams = |i| (0..15).map(move |j| format!(" {}", ip(15 * i + j)));
        in_root(n, |i| {
            format!("forward .{}", String::from_iter(upstreams(i)))
        })
    }),
    ("forward lines", 1000, |n, x| {
        let forwards = lines(n, |i| format!("forward {x}{i} 10.0.0.1 10.0.0.2"));
        corefile(in_block(&format!("loop\n{forwards}")))
    }),
    ("networks", 40, |n, _| {
        in_root(n, |i| format!("log 10.{i}.0.0/17"))
    }),
    ("log formats", 100, |n, _| {
        in_root(n, |_| format!("log . {}", "{do}{>do}{common}".repeat(20)))
    }),
    ("rewrites", 2000, |n, x| {
        in_root(n, |i| format!("rewrite name {x}{i} b"))
    }),
    ("regular expressions", 100, |n, x| {
        in_root(n, |i| format!("rewrite ttl regex {x}{i} 5"))
    }),
    ("templates", 100, |n, _| {
        let record = r#"{{1}}a{{if eq .Name `a` 1}}{{len .Zone}}{{end}}"#.repeat(5);
        in_root(n, |_| format!("template IN A {{\nanswer \"{record}\"\n}}"))
    }),
];

/// Runs the calling test again, alone in a process, and returns true there. Tests that run beside it
/// would grow and shrink the tables that the process shares, at its expense.
fn is_alone() -> bool {
    const MARK: &str = "DNSEBPF_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let output = Command::new(std::env::current_exe().unwrap())
        .args([
            "--exact",
            std::thread::current().name().unwrap(),
            "--nocapture",
        ])
        .env(MARK, "")
        .output()
        .unwrap();
    let [out, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    print!("{out}");
    assert!(out.contains(" 1 passed"), "{errors}");
    false
}

struct Footprint {
    usage: Usage,
    estimate: usize,
    errors: Vec<String>,
    routing: Option<Arc<Routing>>,
}

fn load_and_run(sources: &Sources) -> Footprint {
    let files = Files::new();
    let file = files.path("file").display().to_string();
    files.write("Corefile", sources.corefile.replace("FILE", &file));
    files.write("file", &sources.file);
    let mut saved = Saved::default();
    saved.cluster.service_ips = vec!["10.96.0.10".parse().unwrap()];
    for (index, (kind, text)) in sources.fragments.iter().cloned().enumerate() {
        let name = format!("kube-system/imports/{index}");
        saved.cluster.fragments.push(Fragment { name, kind, text });
    }
    let cache = Arc::new(SharedCache::new(1 << 20, None));
    let mut builder = RoutingBuilder::new(cache.clone(), 64, Some(53), resolve::Context::default());
    let mut load = Load::new(&saved);
    let inputs = Inputs::new(Reach::Files, Default::default());
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    let runtime = runtime.unwrap();
    let _for_loop_checks = runtime.enter();
    forget_unused();
    builder.forget_unused();
    let (routing, usage) = measure(|| {
        let config = load.run(&files.settings(), &inputs, None).ok()?;
        let routing = builder.build(&config, &Routing::default()).unwrap();
        resolve::CarryOver::between(&Routing::default(), &routing).finish(&cache);
        Some(routing)
    });
    Footprint {
        usage,
        estimate: load.estimated_memory,
        errors: load.sources.into_iter().flat_map(|it| it.error).collect(),
        routing,
    }
}

#[test]
fn memory_and_work_grow_linearly_and_within_the_estimate() {
    if !is_alone() {
        return;
    }
    let mut wrong = Vec::new();
    for &(name, size, sources) in SHAPES {
        // The first run grows the tables that the whole process shares.
        let runs = [(size, "a"), (size / 40, "b"), (size / 2, "c"), (size, "d")];
        let [_, tiny, half, whole] = runs.map(|(n, x)| {
            let footprint = load_and_run(&sources(n, &format!("{x}{}", name.len())));
            assert_eq!(footprint.errors, [""; 0], "{name}");
            (footprint.usage, footprint.estimate as isize)
        });
        // The differences leave out what every configuration takes.
        let growth = |of: fn((Usage, isize)) -> isize| (of(whole) - of(tiny)) as f64;
        let (kept, estimate) = (growth(|it| it.0.kept), growth(|it| it.1));
        let work_ratio = whole.0.total as f64 / half.0.total as f64;
        let line = format!(
            "{name}: keeps {:.0} bytes each, estimated {:.0}; twice the size takes \
             {work_ratio:.2} times the allocations",
            kept / size as f64,
            estimate / size as f64,
        );
        println!("{line}");
        // The metrics' hash tables grow in steps, at random moments. Quadratic work would give 4.
        if kept > 1.1 * estimate || work_ratio > 2.6 {
            wrong.push(line);
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn each_stated_limit_can_be_reached() {
    let shape = |name: &str| SHAPES.iter().find(|shape| shape.0 == name).unwrap().2;
    for (name, sources) in [
        ("zones", shape("node-cache's blocks")(4096, "zone")),
        (
            "stubs",
            shape("stub domains with their own servers")(4095, "stub"),
        ),
        ("keys", shape("imported blocks and hosts keys")(500, "key")),
        ("imports", shape("imported hosts lines")(70_000, "import")),
        (
            "patterns",
            in_root(4000, |i| {
                format!("rewrite ttl regex ^{i}-[a-z]+[.]example[.]$ 5")
            }),
        ),
        (
            "words",
            in_root(49_000, |i| format!("rewrite name word{i} b")),
        ),
    ] {
        let footprint = load_and_run(&sources);
        assert_eq!(footprint.errors, [""; 0], "{name}");
        let (usage, estimate) = (footprint.usage, footprint.estimate);
        println!("{name}: {usage:?}, estimated {estimate}");
        assert!(
            usage.kept < 32 << 20 && usage.peak < 40 << 20,
            "{name}: {usage:?}"
        );
    }
}

#[test]
fn what_multiplies_past_the_limit_is_refused_before_it_is_made() {
    let keys = lines(4000, |i| format!("z{i},"));
    let upstreams = |i| String::from_iter((0..15).map(|j| format!(" {}", ip(15 * i + j))));
    let addresses = String::from_iter((0..5000).map(|i| format!(" {}", ip(i))));
    let record = "{{1}}".repeat(800);
    for text in [
        format!("{keys}. {{\n{}}}", "template IN A\n".repeat(1000)),
        format!("{keys}. {{\n{}}}", "forward . 10.0.0.1\n".repeat(1000)),
        format!("{keys}. {{\nbind {addresses}\n}}"),
        lines(4000, |i| format!(".:{} {{\n}}", 1000 + i)),
        in_block(&lines(4000, |i| format!("health :{}", 1000 + i))),
        in_block(&lines(2000, |i| format!("forward .{}", upstreams(i)))),
        in_block(&format!("cache {}", "10.0.0.0/17 ".repeat(50_000))),
        in_block(&format!("template IN A {{\nanswer \"{record}\"\n}}\n").repeat(1000)),
    ] {
        let footprint = load_and_run(&corefile(text));
        assert!(footprint.routing.is_none());
        let cause = "would take more memory than the limit of 32 MiB";
        assert!(
            footprint.errors[0].contains(cause),
            "{:?}",
            footprint.errors
        );
        assert!(footprint.usage.peak < 44 << 20, "{:?}", footprint.usage);
    }
}

#[test]
fn a_fragment_that_does_not_fit_leaves_its_room_to_later_ones() {
    let networks = format!("big.test {{\nlog {}\n}}", "10.0.0.0/17 ".repeat(5000));
    let texts = [networks.as_str(), "small.test {\nwhoami\n}"];
    let fragments = texts.map(|text| (Import, text));
    let files = Files::new();
    let loaded = fragments::apply(&mut files.loader(), &fragments);
    assert_eq!(errors(&loaded).len(), 1);
    assert!(errors(&loaded)[0].starts_with("f0:2: the configuration would take more memory"));
    assert_eq!(keys(loaded.config.blocks.last().unwrap()), "small.test.:53");

    let mut larger = Loader::new(Settings {
        memory_limit: 2 * Settings::MEMORY_LIMIT,
        ..files.settings()
    });
    assert_eq!(errors(&fragments::apply(&mut larger, &fragments)), [""; 0]);
}

#[test]
fn a_reload_shares_what_it_leaves_unchanged() {
    if !is_alone() {
        return;
    }
    let sources = |edit: usize| Sources {
        file: lines(5000, |i| format!("{} host-{i}.unchanged.example", ip(i))),
        ..corefile(format!(
            "a.test {{\nrewrite ttl regex ^unchanged 5\n}}\nb.test {{\nhosts FILE\ncache {edit}\n}}"
        ))
    };
    let [old, new] = [1, 2].map(|edit| load_and_run(&sources(edit)));
    assert!(new.usage.kept < old.usage.kept / 4, "{:?}", new.usage);
    let first_block = |it: &Footprint| it.routing.as_ref().unwrap().config.blocks[0].clone();
    assert!(Arc::ptr_eq(&first_block(&old), &first_block(&new)));
}
