//! Quantities as people read them.

/// `1536` is `1.50 KiB`: three significant digits.
pub fn bytes(bytes: u64) -> String {
    let mut size = bytes as f64;
    let mut unit = "B";
    for larger in ["KiB", "MiB", "GiB", "TiB"] {
        if size < 999.5 {
            break;
        }
        size /= 1024.0;
        unit = larger;
    }
    let decimals = match size {
        _ if unit == "B" => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{size:.decimals$} {unit}")
}

/// `9430` is `9,430`.
pub fn count(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_keep_three_digits() {
        let shown = [0, 999, 1536, 640 << 20, 81_559 << 20].map(super::bytes);
        assert_eq!(shown, ["0 B", "999 B", "1.50 KiB", "640 MiB", "79.6 GiB"]);
    }
}
