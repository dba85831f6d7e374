//! Tests of derived columns, row filters and calendar features.

use super::{TempFolder, assert_refused, open_bytes, table_lines};
use crate::config::{Config, ConfigDraft, Derivation};
use crate::data::dataset::load::LoadedDataset;
use crate::data::{Cell, PreprocessingRecipe, ReadOptions, RowUse, Table, load, load_interactions};
use crate::support::error::Result;
use crate::support::warning;

const SALES: &str = "\
price,area,city,sold,user,Sepal.Length
100,4,Oslo,2024-02-29 23:30:00,7,1.5
90,,Rome,2023-12-31 00:10:00,8,2.5
,3,,,9,
";

/// A config for a table whose target is `y`. Each setting is in the form that `--set` takes.
pub fn config(folder: &TempFolder, text: &str, settings: &[&str]) -> Result<Config> {
    let mut draft = ConfigDraft::from_source(&folder.write("train.csv", text))?;
    draft.set("data.target=y")?;
    draft.set("model.auto_defaults=false")?;
    settings.iter().try_for_each(|setting| draft.set(setting))?;
    draft.finish()
}

pub fn load_table(text: &str, settings: &[&str]) -> Result<LoadedDataset> {
    let folder = TempFolder::new();
    let loaded = load(&config(&folder, text, settings)?, &mut |_| Ok(()))?;
    // Scan while the file still exists. A small table's features are then cached, so later scans do not need the file.
    loaded.dataset.source.scan(&mut |_, _| Ok(()))?;
    Ok(loaded)
}

/// The features' names, and then the features of each row that trains or validates.
fn feature_lines(text: &str, settings: &[&str]) -> Vec<String> {
    let dataset = load_table(text, settings).unwrap().dataset;
    let mut lines = vec![dataset.features.iter().map(|field| field.name.as_str()).collect::<Vec<_>>().join("|")];
    let scanned = dataset.source.scan(&mut |batch, row_uses| {
        for row in (0..batch.rows).filter(|&row| row_uses[row] != RowUse::Skipped) {
            let cells =
                batch.columns.iter().zip(&dataset.features).map(|(values, field)| Cell::of(values, row, field.kind));
            lines.push(cells.map(|cell| cell.to_string()).collect::<Vec<_>>().join("|"));
        }
        Ok(())
    });
    scanned.map(|()| lines).unwrap()
}

fn derivations(named_expressions: &[(&str, &str)]) -> Vec<Derivation> {
    named_expressions
        .iter()
        .map(|&(name, expression)| Derivation { name: name.into(), expression: expression.into() })
        .collect()
}

/// Opens `text` as a table, and adds a derived column for each `(name, SQL expression)`.
fn table_with_derived(text: &str, named_expressions: &[(&str, &str)]) -> Result<(Table, PreprocessingRecipe)> {
    let (mut table, mut config) = (open_bytes(text)?, Config::default());
    config.data.derive = derivations(named_expressions);
    let recipe = table.derive_and_filter(&config.data, &mut |_| Ok(()))?;
    table.head(usize::MAX).map(|_| (table, recipe))
}

/// The last column as text: its `name:type` and then its cells, separated by semicolons.
fn last_column(table: &Table) -> String {
    table_lines(table).iter().map(|line| line.rsplit('|').next().unwrap()).collect::<Vec<_>>().join(";")
}

#[test]
fn expressions_give_typed_columns_and_missing_stays_missing() {
    for (expression, expected) in [
        ("price / area", "number;25;;"),
        ("PRICE / 200 -- a comment", "number;0.5;0.45;"),
        ("price > 95", "boolean;true;false;"),
        ("coalesce(area, 0) + 1", "number;5;1;4"),
        ("upper(city) || '!'", "category;OSLO!;ROME!;"),
        ("city IN ('Rome', 'it''s')", "boolean;false;true;"),
        ("CASE WHEN city LIKE 'O%' THEN 'north' ELSE 'other' END", "category;north;other;other"),
        ("sold >= '2024-01-01'", "boolean;true;false;"),
        ("EXTRACT(hour FROM sold)", "number;23;0;"),
        ("date_part('isodow', sold)", "number;4;7;"),
        ("sold + INTERVAL '1 day'", "time;2024-03-01 23:30:00;2024-01-01 00:10:00;"),
        ("CAST(sold AS DATE)", "time;2024-02-29;2023-12-31;"),
        ("sold - TIMESTAMP '2023-12-31 00:00:00'", "number;5268600;600;"),
        ("user % 2", "number;1;0;1"),
        ("Sepal.Length * \"Sepal.Length\"", "number;2.25;6.25;"),
        ("greatest(area, user - 5)", "number;4;3;4"),
        ("- -user", "number;7;8;9"),
        ("2", "number;2;2;2"),
    ] {
        let (table, _) = table_with_derived(SALES, &[("new", expression)]).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(last_column(&table), format!("new:{expected}"), "{expression}");
    }
    let (chained, _) = table_with_derived(SALES, &[("b", "price * 2"), ("a", "b + user"), ("c", "a > b")]).unwrap();
    assert!(table_lines(&chained)[1].ends_with("|200|207|true"));
}

#[test]
fn arithmetic_is_exact_at_any_batch_size() {
    let rows = ["3,0,-0.5,ab,2024-01-01 23:30:00,2024-01-01", "49,0,49,abc,2024-01-03 01:00:00,2024-01-03"];
    for (expression, expected) in [
        ("a / 10", "0.3;4.9"),
        ("a / 49 = 1", "false;true"),
        ("x // 49", "-1;1"),
        ("x % 49", "48.5;0"),
        ("a // 2 + a % 2", "2;25"),
        ("1e3 * a", "3000;49000"),
        ("pow(a, 30) > 1e50", "false;true"),
        ("pow(a + 1, -1)", "0.25;0.02"),
        ("floor(log10(a + 997))", "3;3"),
        ("EXTRACT(hour FROM t) * 60 + EXTRACT(minute FROM t)", "1410;60"),
        ("length(s) - 10", "-8;-7"),
        ("substr(s, 2, 1) || lpad(s, 4, '.')", "b..ab;b.abc"),
        ("CASE WHEN a > 3 THEN 2000000000 ELSE 1 END * 3", "3;6000000000"),
        ("CASE WHEN a > 3 THEN 0.5 ELSE 1 END * 3", "3;1.5"),
        ("ln(x) > 0", ";true"),
        ("zero / zero > 1", ";"),
        ("coalesce(sqrt(x), -1)", "-1;7"),
        ("a IN (3, 4) AND x BETWEEN -1 AND 0", "true;false"),
        ("x IN (-0.5, 1)", "true;false"),
        ("x + 1 NOT IN (7, 50, 2.5)", "true;false"),
        ("x NOT IN (49, 2.5) IS NOT NULL", "true;true"),
        ("u IN ('2024-01-03', '2024-02-01')", "false;true"),
        ("CAST(t AS DATE) NOT IN ('2024-01-03')", "true;false"),
        ("(a + 1) AND 1 AND NOT zero", "true;true"),
        ("zero OR a - 3", "false;true"),
        ("t - u > 3600", "true;false"),
        ("abs(u - t) / 3600", "23.5;1"),
        ("t - u > INTERVAL '2 hours'", "true;false"),
        ("CAST(t AS DATE) - DATE '2024-01-01'", "0;172800"),
        ("u + a * INTERVAL '1 day'", "2024-01-04;2024-02-21"),
        ("'2024-01-03' < t + INTERVAL '1 hour'", "false;true"),
        ("t BETWEEN '2024-01-01' AND '2024-01-02 12:00:00'", "true;false"),
        ("greatest(u, '2024-01-02')", "2024-01-02;2024-01-03"),
    ] {
        let cells = |rows: &[&str]| {
            let (table, _) =
                table_with_derived(&format!("a,zero,x,s,t,u\n{}\n", rows.join("\n")), &[("new", expression)])
                    .unwrap_or_else(|error| panic!("{error}"));
            let column = last_column(&table);
            let (_header, cells) = column.split_once(';').unwrap();
            cells.to_owned()
        };
        assert_eq!(cells(&rows), expected, "{expression}");
        assert_eq!(rows.map(|row| cells(&[row])).join(";"), expected, "{expression}, a row at a time");
    }
}

#[test]
fn expressions_that_need_more_than_one_row_are_refused_with_the_reason() {
    let too_deep = vec!["price"; 200].join(" + ");
    for (expression, reason) in [
        ("price - avg(price)", "AVG depends on other rows"),
        ("max(price, area)", "use LEAST or GREATEST"),
        ("count(*)", "COUNT depends on other rows"),
        ("sum(price) OVER (PARTITION BY city)", "a window (OVER) depends on other rows"),
        ("price > ALL(area)", "ANY or ALL depends on other rows"),
        ("price IN (SELECT a FROM read_csv('other.csv'))", "a subquery depends on other rows"),
        ("read_csv('other.csv')", "reads a file"),
        ("random() < 0.5", "RANDOM is random"),
        ("sold < current_date", "changes with the clock"),
        ("sqr(area)", "Did you mean SQRT?"),
        ("year(sold)", "EXTRACT(YEAR FROM column)"),
        ("price FROM batch", "must be one expression"),
        ("price +", "this is not SQL"),
        ("prize * 2", "data.derive.new = \"prize * 2\": "),
        ("prize * 2", "Did you mean \"price\"?"),
        ("city = \"Rome\"", "text goes in single quotes"),
        ("new + 1", "has no column \"new\""),
        ("city * 2", "data.derive.new"),
        ("0 < area < 5", "Join two with AND or OR"),
        ("area == 3 & user == 9", "Join two with AND or OR"),
        ("area ^ 2", "POW(a, 2)"),
        ("sold > 20240101", "a time against a number"),
        ("sold + area", "a time against a number"),
        ("CAST(sold AS TIME) > 43200", "a time against a number"),
        ("sold AT TIME ZONE 'CET'", "times are in UTC"),
        ("sold > '01/02/2024'", "Write a time as"),
        ("area = '4'", "Only text goes in single quotes"),
        ("(price, area)", "no such expression"),
        ("CAST(city AS INT)", "TRY_CAST"),
        ("string_to_array(city, 'o')", "it gives lists"),
        (&too_deep, "nested too deeply"),
    ] {
        assert_refused(table_with_derived(SALES, &[("new", expression)]), reason);
    }
    assert_refused(table_with_derived(SALES, &[("area", "1")]), "already has a column \"area\"");
    let long_list = Vec::from_iter((0..500).map(|step| (f64::from(step) / 2.0).to_string())).join(",");
    let (table, _) = table_with_derived(SALES, &[("new", &format!("price IN ({long_list})"))]).unwrap();
    assert!(last_column(&table).ends_with("true;true;"));
    let deepest_allowed = vec!["Sepal.Length"; 99].join(" + ");
    let (table, _) = table_with_derived(SALES, &[("new", &deepest_allowed)]).unwrap();
    assert!(last_column(&table).contains(";148.5;"));
}

#[test]
fn another_file_derives_the_same_values_however_it_formats_its_numbers() {
    let named_expressions =
        [("unused", "gone + 1"), ("text", "CAST(a AS VARCHAR) || '/' || CAST(b AS VARCHAR) || '/' || code")];
    let (_, recipe) = table_with_derived("a,b,code,gone\n1,0.5,x,1\n2,2,7,1\n", &named_expressions).unwrap();
    let recipe: PreprocessingRecipe = serde_json::from_str(&serde_json::to_string(&recipe).unwrap()).unwrap();
    let derive_from_file = |text: &str| {
        let mut table = open_bytes(text)?;
        table.add_columns_needed_by(&recipe, &["text"], &mut |_| Ok(())).map(|()| last_column(&table))
    };
    assert_eq!(derive_from_file("CODE,b,a,text\n7,2,2.0,old\n").unwrap(), "text:category;2/2.0/7");
    assert_eq!(derive_from_file("code,b,a\n7,2,2.5\n").unwrap(), "text:category;2.5/2.0/7");
    assert_refused(derive_from_file("code,a\n7,2\n"), "no column \"b\"");
}

#[test]
fn a_filter_decides_the_classes_and_does_not_renumber_the_rows() {
    let rows = (0..60).map(|row| format!("{row},{}\n", ["a", "b", "c", ""][row % 4]));
    let text = "x,y\n".to_owned() + &rows.collect::<String>();
    for batch_rows in ["data.batch_rows=7", "data.batch_rows=auto"] {
        let filtered_data =
            load_table(&text, &["data.filter=odd OR y = 'a'", "data.derive.odd=x % 2 = 1", batch_rows]).unwrap();
        // The filter excludes the 15 rows of class c. They count as `filtered`, and also as `skipped`.
        assert_eq!(filtered_data.dataset.target.classes, ["a", "b"]);
        assert_eq!(
            (filtered_data.row_counts.read, filtered_data.row_counts.skipped, filtered_data.row_counts.filtered),
            (60, 30, 15)
        );
        assert_eq!(filtered_data.warnings, ["15 rows have no y and were skipped"]);
    }
    // The split's random draws are keyed by row number, so filtering a row out gives the same split as blanking its
    // target.
    let blanked = load_table(&text.replace(",c", ","), &[]).unwrap().dataset;
    let filtered = load_table(&text, &["data.filter=y <> 'c'"]).unwrap().dataset;
    assert_eq!((blanked.train_targets, blanked.valid_targets), (filtered.train_targets, filtered.valid_targets));
    assert_refused(load_table(&text, &["data.filter=x + 1"]), "must be true or false");
    assert_refused(load_table(&text, &["data.filter=x < 0"]), "it leaves no rows");
}

#[test]
fn derived_columns_that_leak_the_target_are_reported() {
    let text = "a,b,c\n1,5,2\n2,6,4\n3,7,1\n4,9,3\n";
    let settings = ["data.derive=y = 'a * 1.5', w = 'c / 2', d = 'y + b'", "data.weight=w", "split.method=none"];
    let loaded_data = load_table(text, &settings).unwrap();
    assert_eq!(loaded_data.dataset.train_targets, [1.5, 3.0, 4.5, 6.0]);
    assert_eq!(loaded_data.dataset.weights.unwrap(), [1.0, 2.0, 0.5, 1.5]);
    let leak_warnings = |setting| {
        let warnings = load_table(text, &[&settings[..], &[setting]].concat()).unwrap().warnings;
        Vec::from_iter(warnings.iter().map(|warning| warning.text.split(',').next().unwrap().to_owned()))
    };
    // By default, a column that the target is derived from is left out. `data.keep` makes the named columns features
    // even if they would be left out, and `data.keep_all` does so for all of them.
    let derived_from_target_warning = "\"d\" is derived from the target \"y\"";
    assert_eq!(leak_warnings("data.keep=c"), [derived_from_target_warning, "\"a\" is a source of the target \"y\""]);
    assert_eq!(
        leak_warnings("data.keep_all=true"),
        ["the target \"y\" is derived from \"a\"", derived_from_target_warning]
    );
    assert!(leak_warnings("data.drop=a,c,d").is_empty());
}

#[test]
fn time_columns_get_the_calendar_features_that_vary() {
    let text = "at,on,y\n2024-12-30 23:59:00,1969-12-31,1\n2023-02-05 00:00:00,1970-01-31,2\n,,3\n";
    let expected = [
        "at|on|at_month|at_day|at_weekday|at_hour|on_month|on_weekday",
        "2024-12-30 23:59:00|1969-12-31|12|30|1|23|12|3",
        "2023-02-05|1970-01-31|2|5|7|0|1|6",
        "|||||||",
    ];
    assert_eq!(feature_lines(text, &[]), expected);
    assert_eq!(feature_lines(text, &["data.batch_rows=1"]), expected);
    assert_eq!(feature_lines(text, &["data.calendar=[]"])[0], "at|on");
    let other_calendar_features =
        feature_lines(text, &["data.drop=on,AT_Minute", "data.calendar=year,quarter,week,day_of_year,minute"]);
    assert_eq!(
        other_calendar_features[..2],
        ["at|at_year|at_quarter|at_week|at_day_of_year", "2024-12-30 23:59:00|2024|4|1|365"]
    );
    // A column with a monotone constraint gets no calendar features.
    assert_eq!(feature_lines(text, &["data.drop=on", "model.monotone=at=1"])[0], "at");
    // `split.use_column` says whether the split column is also a feature, or gives only its calendar features.
    for (use_column, names) in
        [("no", "on|on_weekday"), ("calendar", "on|on_weekday|at_weekday"), ("yes", "at|on|at_weekday|on_weekday")]
    {
        let settings = ["split.column=at", &format!("split.use_column={use_column}"), "data.calendar=weekday"];
        assert_eq!(feature_lines(text, &settings)[0], names);
    }
}

#[test]
fn an_interaction_log_is_filtered_and_its_user_can_be_a_derived_column() {
    let folder = TempFolder::new();
    let mut draft =
        ConfigDraft::from_source(&folder.write("log.csv", "u,i,n,day\nA,x,1,1\na,y,2,2\nb,x,-1,3\nb,y,3,4\n")).unwrap();
    let settings = ["data.user=who", "data.item=i", "data.derive.who=lower(u)", "data.filter=n > 0", "data.time=day"];
    settings.iter().chain(&["split.valid_from=4"]).for_each(|setting| draft.set(setting).unwrap());
    let loaded = load_interactions(&draft.finish().unwrap(), &mut |_| Ok(())).unwrap();
    // `users.text` is all the users' ids, concatenated.
    assert_eq!(
        (
            loaded.interactions.users.text.as_str(),
            loaded.row_counts.filtered,
            loaded.row_counts.train,
            loaded.row_counts.valid
        ),
        ("a", 1, 2, 1)
    );
    assert_eq!(loaded.split_summary.train.unwrap().to_text(), "2 rows, 1 to 2");
    assert!(!warning::join(&loaded.warnings, "").contains("skipped"), "{:?}", loaded.warnings);
}

#[test]
fn an_expression_is_previewed_beside_the_columns_that_it_reads() {
    let folder = TempFolder::new();
    let (path, earlier_derivations) = (folder.write("sales.csv", SALES), derivations(&[("twice", "price * 2")]));
    let preview =
        Table::preview_expression(&path, &ReadOptions::default(), &earlier_derivations, "twice + user", 2).unwrap();
    assert_eq!(preview.first_rows, [[7, 200, 207], [8, 180, 188]].map(|row| row.map(Cell::Integer)));
}

#[test]
fn derivations_keep_their_order_in_every_toml_syntax() {
    let folder = TempFolder::new();
    let expected = derivations(&[("z", "a = 'x'"), ("b c", "\"z\" OR a > 1")]);
    for text in [
        "[data]\nderive = { z = \"a = 'x'\", 'b c' = '\"z\" OR a > 1' }",
        "[data.derive]\nz = \"a = 'x'\" # why\n'b c' = '\"z\" OR a > 1'",
        "[data]\nderive.z = \"a = 'x'\"\nderive.'b c' = '\"z\" OR a > 1'",
    ] {
        let config = Config::load(&folder.write("run.toml", text)).unwrap();
        assert_eq!(config.data.derive, expected);
        assert_eq!(Config::load(&folder.write("saved.toml", config.to_toml())).unwrap(), config);
    }
}
