//! Tests that in-memory Arrow tables behave like files.

use std::ops::ControlFlow::Continue;

use polars::prelude::{ArrowField, CompatLevel, DataFrame, DataType, NamedFrom, ParquetWriter, Series};
use polars_arrow::array::{Array, DictionaryArray, Int32Array, StructArray, Utf8Array};
use polars_arrow::datatypes::ArrowDataType;

use super::{ArrowStream, ArrowTable};
use crate::data::{Cell, ReadOptions, Table};
use crate::runs::Store;
use crate::{Config, Model, Recommender, Table as ApiTable};

/// Builds a stream. Each batch has one array for each column name.
fn stream_of(names: &[&str], batches: Vec<Vec<Box<dyn Array>>>) -> ArrowStream {
    let fields = names.iter().zip(&batches[0]);
    let fields =
        fields.map(|(name, array)| ArrowField::new((*name).into(), array.dtype().clone(), /* is_nullable */ true));
    let dtype = ArrowDataType::Struct(fields.collect());
    let field = ArrowField::new("".into(), dtype.clone(), /* is_nullable */ false);
    let batch = move |arrays: Vec<Box<dyn Array>>| {
        Ok(StructArray::new(dtype.clone(), arrays[0].len(), arrays, /* validity */ None).boxed())
    };
    ArrowStream::export(field, Box::new(batches.into_iter().map(batch)))
}

/// The columns as a table of two batches, and as a Parquet file.
fn in_memory_and_in_parquet(columns: Vec<Series>) -> (ApiTable, tempfile::NamedTempFile) {
    let row_count = columns[0].len();
    let names: Vec<_> = columns.iter().map(|column| column.name().as_str()).collect();
    let batch = |start, length| {
        columns
            .iter()
            .map(|column| column.slice(start, length).to_arrow(/* chunk */ 0, CompatLevel::oldest()))
            .collect()
    };
    let table = ApiTable::from_stream(stream_of(&names, vec![batch(0, 7), batch(7, row_count - 7)])).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut frame = DataFrame::new(row_count, columns.into_iter().map(Into::into).collect()).unwrap();
    ParquetWriter::new(file.as_file()).finish(&mut frame).unwrap();
    (table, file)
}

fn sales_columns() -> Vec<Series> {
    let rows = || 0..200_i32;
    // `NA` and `007` must stay text, and not be read as a missing value or a number.
    let shops = rows().map(|row| (row % 11 > 0).then_some(["north", "NA", "007"][row as usize % 3]));
    vec![
        Series::new("price".into(), Vec::from_iter(rows().map(|row| (row % 13 > 0).then_some(row as f32 / 7.0)))),
        Series::new("shop".into(), Vec::from_iter(shops)),
        Series::new("day".into(), Vec::from_iter(rows().map(|row| 19_000 + row % 40))).cast(&DataType::Date).unwrap(),
        Series::new("open".into(), Vec::from_iter(rows().map(|row| row % 4 == 0))),
        Series::new("sold".into(), Vec::from_iter(rows().map(|row| f64::from(row % 3 * 10 + row / 20)))),
    ]
}

fn read_rows(table: &ArrowTable) -> Vec<Vec<Cell>> {
    Table::open(table.virtual_path(), &ReadOptions::default(), &mut |_| Ok(())).unwrap().head(usize::MAX).unwrap()
}

#[test]
fn in_memory_table_trains_and_predicts_like_parquet() {
    let (table, file) = in_memory_and_in_parquet(sales_columns());
    let train = |config: Config| {
        let config = config.set("data.target", "sold").set("model.rounds", 5).set("device", "cpu");
        let (model, _) = Model::train(&config, |_| Continue(())).unwrap();
        model
    };
    let model = train(Config::from_table(&table));
    assert_eq!(model.model_hash(), train(Config::new(file.path())).model_hash());

    let predictions = model.predict_table(&table).unwrap();
    assert_eq!(predictions.columns(), ["prediction"]);
    let predicted_rows = read_rows(&ArrowTable::of_stream(predictions.to_stream().unwrap()).unwrap());
    let sold = sales_columns().pop().unwrap();
    let squared_error = |(row, sold): (&Vec<Cell>, f64)| (row[0].to_string().parse::<f64>().unwrap() - sold).powi(2);
    let sum_of_squared_errors: f64 =
        predicted_rows.iter().zip(sold.f64().unwrap().into_no_null_iter()).map(squared_error).sum();
    let rmse = model.evaluate(&table).unwrap().scores["rmse"];
    assert!((rmse - (sum_of_squared_errors / 200.0).sqrt()).abs() < 1e-4, "{rmse}");
}

#[test]
fn in_memory_interactions_train_the_same_recommender_as_parquet() {
    let users = Series::new("user".into(), Vec::from_iter((0..300_i64).map(|row| row / 6)));
    let items = Series::new("item".into(), Vec::from_iter((0..300).map(|row| format!("item {}", row * 7 % 23))));
    let (table, file) = in_memory_and_in_parquet(vec![users, items]);
    let train = |config: Config| {
        let config = config.set("data.user", "user").set("data.item", "item").set("model.kind", "neighbors");
        let (recommender, _) = Recommender::train(&config.set("device", "cpu"), |_| Continue(())).unwrap();
        recommender
    };
    let recommender = train(Config::from_table(&table));
    assert_eq!(recommender.model_hash(), train(Config::new(file.path())).model_hash());

    let items_per_user = 2;
    let recommendations = recommender.for_users(&["3", "nobody"], items_per_user).unwrap();
    assert_eq!(recommendations.columns()[..4], ["user", "rank", "item", "score"]);
    let rows = read_rows(&ArrowTable::of_stream(recommendations.to_stream().unwrap()).unwrap());
    let top_item = &rows[0][2];
    assert_eq!(top_item.to_string(), recommender.for_user("3", items_per_user).unwrap()[0].item);
    // The last column says whether the row is a fallback for a user that the model does not know.
    let unknown_user_row = &rows[3];
    assert_eq!(unknown_user_row.last(), Some(&Cell::Boolean(true)));
    // There are 50 users, and each gets one item.
    assert_eq!(recommender.for_all_users(1).unwrap().rows(), 50);
}

#[test]
fn batches_may_have_different_dictionaries() {
    let batch = |levels: [&str; 2]| {
        let keys = Int32Array::from([Some(1), None, Some(0)]);
        let values = Utf8Array::<i32>::from_slice(levels).boxed();
        vec![DictionaryArray::try_from_keys(keys, values, /* is_ordered */ false).unwrap().boxed()]
    };
    let table = ArrowTable::of_stream(stream_of(&["shop"], vec![batch(["a", "b"]), batch(["c", "a"])])).unwrap();
    assert_eq!(Vec::from_iter(read_rows(&table).iter().map(|row| row[0].to_string())), ["b", "", "a", "a", "", "c"]);
}

#[test]
fn a_stream_that_is_not_a_table_is_refused() {
    let numbers = || Int32Array::from_slice([1, 2]).boxed();
    let error_text = |stream| ArrowTable::of_stream(stream).err().unwrap().to_string();
    assert!(error_text(stream_of(&["a", "a"], vec![vec![numbers(), numbers()]])).contains("two columns named \"a\""));
    let field = ArrowField::new("a".into(), ArrowDataType::Int32, /* is_nullable */ true);
    assert!(error_text(ArrowStream::export(field, Box::new(std::iter::once(Ok(numbers()))))).contains("single column"));
}

#[test]
fn runs_share_one_stored_copy_of_a_table_until_the_last_is_deleted() {
    use std::os::unix::fs::MetadataExt;

    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(Some(folder.path())).unwrap();
    let (sales_table, _) = in_memory_and_in_parquet(sales_columns());
    let table = ArrowTable::of_stream(sales_table.to_stream().unwrap()).unwrap();
    let mut draft = crate::config::ConfigDraft::from_source(table.virtual_path()).unwrap();
    draft.set("data.target=sold").unwrap();
    let config = draft.finish().unwrap();
    // The two runs get the ids 0001 and 0002.
    for _ in 0..2 {
        store.create(&config).unwrap();
    }
    let (path, hash) = (table.virtual_path().to_owned(), table.hash());
    drop(table);
    assert!(ArrowTable::find_in_memory(&path).is_err());

    let stored_table =
        Table::open(&store.config("0002").unwrap().data.path, &ReadOptions::default(), &mut |_| Ok(())).unwrap();
    assert_eq!(stored_table.hash(&mut |_| Ok(())).unwrap(), hash);
    let stored_path = store.root().join(format!("tables/{hash}.arrow"));
    // There are three links: the store's own, and a hard link in each of the two runs.
    assert_eq!(stored_path.metadata().unwrap().nlink(), 3);
    store.remove(&["0001".to_owned()], &mut |_| ()).unwrap();
    assert!(stored_path.exists());
    store.remove(&["0002".to_owned()], &mut |_| ()).unwrap();
    assert!(!stored_path.exists());
}
