//! A registry that has one image, under any name.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use dnsebpf_tests::{Namespace, oci, tool};
use serde_json::Value;

/// Serves until the test's process ends.
pub fn start(namespace: &Namespace, port: u16) {
    let archive = oci::image_archive("app:1", &tool("busybox"), "busybox", &["sleep", "600"]);
    let mut files = HashMap::new();
    for entry in tar::Archive::new(&*archive.unwrap()).entries().unwrap() {
        let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        files.insert(entry.path().unwrap().display().to_string(), bytes);
    }
    let listener = namespace.run(|| TcpListener::bind(("0.0.0.0", port)).unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let _ = reply(stream, &files);
        }
    });
}

fn reply(mut stream: TcpStream, files: &HashMap<String, Vec<u8>>) -> io::Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join(" ");
    let index: Value = serde_json::from_slice(&files["index.json"])?;
    let manifest = &index["manifests"][0];
    let path = head.split(' ').nth(1).unwrap_or_default();
    let digest = match path.find("sha256:") {
        Some(start) => &path[start..],
        None => manifest["digest"].as_str().unwrap(),
    };
    let body = &files[&format!("blobs/{}", digest.replace(':', "/"))];
    write!(
        stream,
        "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: {}\r\nContent-Length: {}\r\n\
         Docker-Content-Digest: {digest}\r\n\r\n",
        manifest["mediaType"].as_str().unwrap(),
        body.len()
    )?;
    stream.write_all(if head.starts_with("GET") { body } else { &[] })
}
