//! Loads any text as a Corefile. It must be accepted or refused quickly, and it must mean the same
//! with CRLF line ends and a byte-order mark.

#![no_main]

use dnsebpf_fuzz::config::check_text;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes).replace(['\r', '\u{feff}'], "");
    let fingerprints = |text: &str| {
        let checked = check_text(text);
        let report = checked
            .as_ref()
            .map_or_else(|errors| errors, |loaded| &loaded.warnings);
        assert!(
            !report.to_string().is_empty() || checked.is_ok(),
            "refused with no reason"
        );
        let blocks = checked.ok()?.config.blocks.clone();
        Some(
            blocks
                .iter()
                .map(|block| block.fingerprint)
                .collect::<Vec<_>>(),
        )
    };
    if let Some(clean) = fingerprints(&text) {
        assert_eq!(
            fingerprints(&format!("\u{feff}{}", text.replace('\n', "\r\n"))),
            Some(clean)
        );
    }
});
