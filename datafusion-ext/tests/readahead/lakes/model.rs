//! Random folders that change between queries, by every way in, against a plain model.

use std::collections::BTreeMap;

use datafusion::arrow::array::Int32Array;
use rand::prelude::*;

use super::*;

/// A folder's name, and the value that it stands for.
const SLOTS: [(&str, &str); 6] = [
    ("07", "07"),
    ("7", "7"),
    ("08%3A30", "08:30"),
    ("k%3Dv", "k=v"),
    ("New York", "New York"),
    ("%C3%A9", "é"),
];
const DATA: [&str; 5] = [
    "part-{}.parquet",
    "00000{}_0",
    "_late-{}.parquet",
    "{}.snappy.parquet",
    "{}.pq",
];
const LEFTOVERS: [&str; 6] = [
    "_SUCCESS",
    ".{}.parquet.crc",
    "README",
    "_temporary/0/{}.parquet",
    "{}.parquet.bak",
    "old_$folder$",
];

/// The data files of a folder, with each one's slot and id.
#[derive(Default)]
struct Model(BTreeMap<String, (&'static str, i64)>);

impl Model {
    async fn change(&mut self, rng: &mut StdRng, store: &SimStore) {
        let ((folder, slot), number) = (*SLOTS.choose(rng).unwrap(), rng.random_range(0..3));
        let path = |name: &str| {
            format!(
                "t/slot={folder}/{}",
                name.replace("{}", &number.to_string())
            )
        };
        let id = rng.random_range(1..1_000_000);
        match rng.random_range(0..6) {
            0 => {
                let name = LEFTOVERS.choose(rng).unwrap();
                let content = match *name {
                    "_SUCCESS" | "old_$folder$" => Bytes::new(),
                    name if name.contains(".parquet") => row(id),
                    _ => "no Parquet at all".into(),
                };
                put(store, &path(name), &content).await;
            }
            1 => put(store, &format!("t/slot={folder}"), &Bytes::new()).await,
            // The first file stays, so that the table has a format and its widest type.
            2 => {
                if let Some(gone) = self
                    .0
                    .keys()
                    .filter(|path| *path != FIRST)
                    .choose(rng)
                    .cloned()
                {
                    store.delete(&Path::parse(&gone).unwrap()).await.unwrap();
                    self.0.remove(&gone);
                }
            }
            _ => {
                let file = match rng.random() {
                    true => row(id),
                    false => file_of(&[("id", Arc::new(Int32Array::from(vec![id as i32])))]),
                };
                let path = path(DATA.choose(rng).unwrap());
                put(store, &path, &file).await;
                self.0.insert(path, (slot, id));
            }
        }
    }

    fn answer(&self, slot: Option<&str>) -> String {
        let kept = self
            .0
            .values()
            .filter(|(own, _)| slot.is_none_or(|slot| slot == *own));
        let ids: Vec<_> = kept.map(|(_, id)| id).collect();
        format!("{}\t{}", ids.len(), ids.iter().copied().sum::<i64>())
    }
}

const FIRST: &str = "t/slot=7/first.parquet";

#[tokio::test(start_paused = true)]
async fn every_way_in_has_the_rows_of_the_model() {
    for seed in 0..48 {
        let (rng, way) = (
            &mut StdRng::seed_from_u64(seed),
            Way::ALL[seed as usize % Way::ALL.len()],
        );
        let mut read_ahead = ReadAhead::new().with_policy(*Policy::ALL.choose(rng).unwrap());
        if rng.random() {
            read_ahead = read_ahead.with_optimistic_planning();
        }
        let rig = Rig::build(Some(read_ahead), Arc::new(store()), Arc::default())
            .with_partitions(rng.random_range(1..4))
            .with(
                "datafusion.execution.collect_statistics",
                rng.random::<bool>(),
            );
        let rig = Rig {
            ctx: rig.ctx.enable_url_table(),
            ..rig
        };
        let mut model = Model([(FIRST.into(), ("7", 1))].into());
        put(&rig.store, FIRST, &row(1)).await;
        let mut table = None;
        for round in 0..4 {
            for _ in 0..rng.random_range(0..8) {
                model.change(rng, &rig.store).await;
            }
            if table.is_none() {
                table = Some(way.open(&rig, "t/").await.unwrap());
            }
            let has_partitions = matches!(way, Way::Create | Way::Url | Way::PlainUrl);
            let slot = (has_partitions && rng.random()).then(|| SLOTS.choose(rng).unwrap().1);
            let filter = slot
                .map(|slot| format!("WHERE slot = '{slot}'"))
                .unwrap_or_default();
            let table = table.as_ref().unwrap();
            let sql = format!("SELECT count(*), coalesce(sum(id), 0) FROM {table} {filter}");
            let context = format!(
                "seed {seed}, round {round}, {way:?}: {sql} on {:?}",
                model.0
            );
            assert_eq!(
                way.run(&rig, &sql).await.expect(&context),
                model.answer(slot),
                "{context}"
            );
        }
    }
}
