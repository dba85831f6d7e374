//! The same table, saved in different ways, trains the same model.

use crate::support::{QUICK, Sandbox};

#[test]
fn the_form_of_a_file_and_the_batch_size_never_change_the_model() {
    let sandbox = Sandbox::with_table();
    let (clean, expected) = (sandbox.read("table.csv"), sandbox.json(QUICK));
    assert_eq!(expected["model_hash"].as_str().unwrap().len(), 64);
    let check = |line: &str| {
        let run = sandbox.json(line);
        assert_eq!((&run["model_hash"], &run["rows"]), (&expected["model_hash"], &expected["rows"]), "{line}");
    };
    check(&format!("{QUICK} --set data.batch_rows=7"));

    sandbox.ok("predict last table.csv --keep x --keep colour --keep y --keep high -o copy.parquet");
    check(&format!("{} --set data.drop=[\"prediction\"]", QUICK.replace("table.csv", "copy.parquet")));

    let european = format!("Bericht;;;\n\n{}", clean.replace(',', ";").replace('.', ",")).replace('\n', "\r\n");
    let utf16 = format!("\u{feff}{}", clean.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for form in [european.into_bytes(), utf16, clean.replace(",,", ",NA,").replace(',', ", ").into_bytes()] {
        sandbox.write("table.csv", form);
        check(QUICK);
    }
}
