//! Tells `dnsebpf probe` this instance's phase, over a socket that only its own pod can reach.

use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;

use crate::dataplane::Mode;
use crate::runtime::{Instance, Phase, keep_trying};

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// It runs on the thread that answers queries, so a probe gets no reply while that thread is stuck.
pub async fn answer_probes(instance: Arc<Instance>, path: PathBuf) {
    let listener = keep_trying(format!("probes at {}", path.display()), || {
        // A restarted container finds its predecessor's socket.
        if path
            .metadata()
            .is_ok_and(|file| file.file_type().is_socket())
        {
            std::fs::remove_file(&path)?;
        }
        UnixListener::bind(&path)
    });
    let listener = listener.await;
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let phase = match *instance.phase.borrow() {
            // A rollout that backs out of serving must not halt because cluster DNS is out of reach.
            Phase::LocalOnly if instance.mode() == Mode::Observe => Phase::Serving,
            phase => phase,
        };
        let _ = stream.write_all(phase.name().as_bytes()).await;
    }
}
