//! Reading ahead along the search list. Cluster DNS is 10.0.0.1, and 10.0.0.2 is outside.

mod containment;
mod limits;
mod same_answers;
mod searches;
mod under_way;

use crate::simulation::script::run;

const TWO_BLOCKS: &str = "
    cluster.local {
        cache
        forward . 10.0.0.1
    }
    . {
        cache
        forward . 10.0.0.2
    }";

/// Plays `script` after the pod's first search, which nothing can speed up.
fn after_first_search(corefile: &str, script: &str) {
    run(&format!(
        "corefile
            {corefile}
        end
        upstream 10.0.0.1 => NXDOMAIN ttl 5 after 10ms
        upstream 10.0.0.2 => A 192.0.2.1 after 10ms
        upstream 10.0.0.2 *.corp.test => NXDOMAIN after 10ms
        ask first.test.shop.svc.cluster.local => NXDOMAIN after 10ms
        ask first.test.svc.cluster.local => NXDOMAIN after 10ms
        ask first.test.cluster.local => NXDOMAIN after 10ms
        ask first.test.corp.test => NXDOMAIN after 10ms
        ask first.test => A 192.0.2.1 after 10ms
        wait 1s
        {script}"
    ));
}
