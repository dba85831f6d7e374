//! Helpers that save one table in many file formats and layouts, for the tests of file reading.

use std::io::Write;
use std::sync::Arc;

use polars::prelude::{
    CompatLevel, CsvReadOptions, DataFrame, IpcCompression, IpcStreamWriter, IpcWriter, ParquetWriter, SerReader,
    SerWriter,
};
use serde_json::{Map, Value, json};

/// A table in canonical form: the header, and then the rows. Numbers have decimal points, dates are ISO 8601, and an
/// empty cell is a missing value.
pub struct CleanTable(pub Vec<Vec<String>>);

/// The table as saved in one format or layout.
pub struct SavedTable {
    pub name: &'static str,
    /// The command-line arguments that read the table: its path, and then any flags that it needs.
    pub source: String,
    /// The path and the contents of each file.
    pub files: Vec<(String, Vec<u8>)>,
}

/// Returns a table that is saved as a single file.
pub fn file(name: &'static str, bytes: impl Into<Vec<u8>>) -> SavedTable {
    SavedTable { name, source: name.to_owned(), files: vec![(name.to_owned(), bytes.into())] }
}

impl SavedTable {
    pub fn with_flags(self, flags: &str) -> Self {
        Self { source: format!("{} {flags}", self.source), ..self }
    }
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn zipped(bytes: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    archive.start_file("table.csv", zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(bytes).unwrap();
    archive.finish().unwrap().into_inner()
}

/// Whether the cell is a number, rather than text or a code with a leading zero.
fn is_number(cell: &str) -> bool {
    cell.parse::<f64>().is_ok() && !(cell.len() > 1 && cell.starts_with('0') && !cell.contains('.'))
}

impl CleanTable {
    /// Returns the table as delimited text. Cells are quoted where needed, except with the separator `::`.
    pub fn to_delimited(&self, separator: &str) -> String {
        let cell = |cell: &String| match separator != "::" && (cell.contains(separator) || cell.contains(['"', '\n'])) {
            true => format!("\"{}\"", cell.replace('"', "\"\"")),
            false => cell.clone(),
        };
        self.0.iter().map(|row| row.iter().map(cell).collect::<Vec<_>>().join(separator) + "\n").collect()
    }

    /// Rewrites each cell below the header. `rewrite` is given the column's name and the cell.
    pub fn map_cells(&self, rewrite: impl Fn(&str, &str) -> String) -> Self {
        let row = |row: &Vec<String>| self.0[0].iter().zip(row).map(|(name, cell)| rewrite(name, cell)).collect();
        Self(std::iter::once(self.0[0].clone()).chain(self.0[1..].iter().map(row)).collect())
    }

    /// The table as CSV, with the non-missing cells of one column rewritten by `rewrite`.
    pub fn csv_with_column(&self, column: &str, rewrite: impl Fn(&str) -> String) -> String {
        self.map_cells(|name, cell| if name == column && !cell.is_empty() { rewrite(cell) } else { cell.to_owned() })
            .to_delimited(",")
    }

    /// The table with semicolons as separators, and with decimal commas.
    fn european_csv(&self) -> String {
        self.map_cells(|_, cell| if is_number(cell) { cell.replace('.', ",") } else { cell.to_owned() })
            .to_delimited(";")
    }

    /// Returns the header and these data rows.
    fn select_rows(&self, rows: std::ops::Range<usize>) -> Self {
        Self(std::iter::once(&self.0[0]).chain(&self.0[1..][rows]).cloned().collect())
    }

    fn with_reversed_columns(self) -> Self {
        Self(self.0.into_iter().map(|row| row.into_iter().rev().collect()).collect())
    }

    /// Returns each data row as a JSON object.
    fn records(&self) -> Vec<Value> {
        let value = |cell: &String| match cell.as_str() {
            "" => Value::Null,
            "true" | "false" => json!(cell == "true"),
            _ if is_number(cell) => serde_json::from_str(cell).unwrap(),
            _ => json!(cell),
        };
        self.0[1..].iter().map(|row| self.0[0].iter().cloned().zip(row.iter().map(value)).collect()).collect()
    }

    fn json_lines(&self) -> String {
        self.records().iter().map(|record| format!("{record}\n")).collect()
    }

    /// The table with the types that polars infers, except that the zip codes stay text.
    fn frame(&self) -> DataFrame {
        let zip_as_text = [("zip".into(), polars::prelude::DataType::String)];
        let type_overrides = self.0[0].contains(&"zip".to_owned()).then(|| Arc::new(zip_as_text.into_iter().collect()));
        let options = CsvReadOptions::default().with_infer_schema_length(None).with_schema_overwrite(type_overrides);
        let options = options.map_parse_options(|options| options.with_try_parse_dates(true));
        options.into_reader_with_file_handle(std::io::Cursor::new(self.to_delimited(","))).finish().unwrap()
    }

    /// Returns the bytes that `write` produces from the table as a polars data frame.
    fn write_frame(
        &self,
        write: impl Fn(&mut Vec<u8>, &mut DataFrame) -> polars::prelude::PolarsResult<()>,
    ) -> Vec<u8> {
        let mut bytes = Vec::new();
        write(&mut bytes, &mut self.frame()).unwrap();
        bytes
    }

    fn parquet(&self) -> Vec<u8> {
        self.write_frame(|out, frame| ParquetWriter::new(out).finish(frame).map(drop))
    }

    /// Returns an Excel workbook with a cover sheet, optionally a sheet with an unrelated table, and then a sheet with
    /// this table. The table is below a title, and starts in column B.
    fn workbook(&self, has_unrelated_table: bool) -> Vec<u8> {
        let mut workbook = rust_xlsxwriter::Workbook::new();
        workbook.add_worksheet().write(0, 0, "Prepared for the board").unwrap();
        if has_unrelated_table {
            workbook.add_worksheet().write_row_matrix(0, 0, [["a", "b"], ["c", "d"]]).unwrap();
        }
        let sheet = workbook.add_worksheet().set_name("Sales").unwrap();
        sheet.write(0, 1, "Sales,\nby day").unwrap();
        let date_format = rust_xlsxwriter::Format::new().set_num_format("dd/mm/yy");
        for (row, cells) in (2..).zip(&self.0) {
            for (column, cell) in (1..).zip(cells).filter(|(_, cell)| !cell.is_empty()) {
                match (cell.parse::<bool>(), rust_xlsxwriter::ExcelDateTime::parse_from_str(cell)) {
                    _ if is_number(cell) => sheet.write(row, column, cell.parse::<f64>().unwrap()),
                    (Ok(boolean), _) => sheet.write(row, column, boolean),
                    (_, Ok(day)) if cell.starts_with("20") => sheet.write_with_format(row, column, &day, &date_format),
                    _ => sheet.write(row, column, cell),
                }
                .unwrap();
            }
        }
        workbook.save_to_buffer().unwrap()
    }

    /// Returns the table in every format and layout. The table must have over 100 rows, and no missing value in its
    /// first row.
    pub fn saved_variants(&self) -> Vec<SavedTable> {
        let (csv, row_count, records) = (self.to_delimited(","), self.0.len() - 1, self.records());
        let (header, body) = csv.split_once('\n').unwrap();
        let names_flag = format!("--set data.names={header}");
        let utf16 =
            |text: String, to_bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(to_bytes).collect::<Vec<_>>();
        let object_by_column = |column_json: &dyn Fn(&str) -> Value| -> Map<_, _> {
            self.0[0].iter().map(|name| (name.clone(), column_json(name))).collect()
        };
        let column_lists = object_by_column(&|name| records.iter().map(|record| record[name].clone()).collect());
        let columns_keyed_by_row =
            object_by_column(&|name| (0..row_count).map(|row| (row.to_string(), records[row][name].clone())).collect());
        let row_lists: Vec<Vec<_>> =
            records.iter().map(|record| record.as_object().unwrap().values().collect()).collect();
        let json_lines_without_nulls = records.iter().map(|record| {
            let non_null_cells = record.as_object().unwrap().clone().into_iter().filter(|(_, value)| !value.is_null());
            format!("{}\r\n\r\n", non_null_cells.collect::<Value>())
        });
        let quoted_lines =
            self.map_cells(|_, cell| format!("\"{cell}\"")).0.into_iter().map(|row| row.join(",") + "\n");
        // The table split over files of different formats, beside the marker and checksum files that Spark leaves.
        let part_files = |folder: &str| {
            let part_files = [
                ("part-1.csv", self.select_rows(0..30).to_delimited(",").into_bytes()),
                ("part-2.csv.gz", gzip(self.select_rows(30..60).with_reversed_columns().european_csv())),
                ("part-3.jsonl", self.select_rows(60..90).with_reversed_columns().json_lines().into()),
                ("part-10.parquet", self.select_rows(90..row_count).with_reversed_columns().parquet()),
                ("part-11.csv", format!("{header}\n").into()),
                ("_SUCCESS", Vec::new()),
                (".part-1.csv.crc", b"crc".to_vec()),
            ];
            part_files.map(|(name, bytes)| (format!("{folder}/{name}"), bytes)).to_vec()
        };
        vec![
            file("tabs.tsv", self.to_delimited("\t")),
            file("bars.txt", self.to_delimited("|")),
            file("european.csv", self.european_csv()),
            file("colons.dat", self.to_delimited("::")),
            file("bom-crlf.csv", format!("\u{feff}{}", csv.replace('\n', "\r\n"))),
            file("returns.csv", csv.replace('\n', "\r")),
            file("utf16le.txt", utf16(format!("\u{feff}{}", self.to_delimited("\t")), u16::to_le_bytes)),
            file("utf16be.csv", utf16(csv.clone(), u16::to_be_bytes)).with_flags("--set data.encoding=utf-16be"),
            file("windows.csv", encoding_rs::WINDOWS_1252.encode(&csv).0)
                .with_flags("--set data.encoding=windows-1252"),
            file("mac.csv", encoding_rs::MACINTOSH.encode(&csv).0).with_flags("--set data.encoding=macintosh"),
            file("titled.csv", format!("Sales report\nBy: me, today\n\n{csv}")),
            file("headless.csv", body).with_flags(&names_flag),
            file("blanks.csv", format!("\n{}", csv.replace('\n', ",,\n\n"))),
            file(
                "padded.csv",
                self.map_cells(|_, cell| if cell.contains(',') { cell.into() } else { format!("  {cell} ") })
                    .to_delimited(","),
            ),
            file("quoted.csv", quoted_lines.collect::<String>()),
            file(
                "missing.csv",
                self.map_cells(|_, cell| if cell.is_empty() { "#N/A" } else { cell }.into()).to_delimited(","),
            ),
            file(
                "sentinel.csv",
                self.map_cells(|_, cell| if cell.is_empty() { "-999" } else { cell }.into()).to_delimited(","),
            )
            .with_flags("--set data.missing=-999"),
            file("table[1].csv", csv.clone()),
            // Two concatenated gzip streams, which meet in the middle of the first row.
            file("table.csv.gz", [gzip(&csv[..header.len() + 3]), gzip(&csv[header.len() + 3..])].concat()),
            file("table.csv.zst", zstd::encode_all(csv.as_bytes(), 1).unwrap()),
            file("table.zip", zipped(csv.as_bytes())),
            file("table.parquet", self.parquet()),
            file("table.parquet.gz", gzip(self.parquet())),
            file(
                "table.feather",
                self.write_frame(|out, frame| {
                    IpcWriter::new(out)
                        .with_compression(Some(IpcCompression::LZ4))
                        .with_compat_level(CompatLevel::oldest())
                        .finish(frame)
                }),
            ),
            file("table.arrows", self.write_frame(|out, frame| IpcStreamWriter::new(out).finish(frame))),
            file("table.jsonl", self.json_lines()),
            file("sparse.jsonl.gz", gzip(json_lines_without_nulls.collect::<String>())),
            file("records.json", format!("{:#}", json!(records))),
            file("wrapped.json", json!({ "count": row_count, "rows": records }).to_string()),
            file("lists.json", json!(column_lists).to_string()),
            file("pandas.json", json!(columns_keyed_by_row).to_string()),
            file("split.json", json!({ "columns": self.0[0], "data": row_lists }).to_string()),
            file("book.xlsx", self.workbook(/* has_unrelated_table */ false)),
            file("books.xlsx", self.workbook(/* has_unrelated_table */ true)).with_flags("--set data.sheet=sales"),
            SavedTable { name: "a folder", source: "parts".to_owned(), files: part_files("parts") },
            SavedTable { name: "a glob", source: "more/part-*".to_owned(), files: part_files("more") },
        ]
    }
}
