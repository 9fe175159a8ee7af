//! Finds the `INT96` columns of a file that show a date which nanoseconds can't hold.

use datafusion::common::Result;
use datafusion::parquet::file::metadata::ParquetMetaData;
use futures::future::try_join_all;
use object_store::ObjectMeta;

use super::{Footers, Summary};
use crate::int96::Dictionary;

impl Footers {
    /// A failure is left for the scan to meet, which also refuses any such date that this misses.
    pub(crate) async fn far_dates(&self, file: &ObjectMeta, summary: &Summary) -> Vec<String> {
        if summary.int96.is_empty() {
            return vec![];
        }
        let find = || async {
            let footer = self.footer(file, &self.planner).await?;
            let columns = summary.int96.iter();
            let looks = columns.map(|column| self.has_far_date(file, &footer.metadata, column));
            let verdicts = try_join_all(Vec::from_iter(looks)).await?;
            let far = summary.int96.iter().zip(verdicts).filter(|(_, is)| *is);
            Result::<_>::Ok(far.map(|(column, _)| column.clone()).collect())
        };
        let found = summary.far_dates.get_or_try_init(find).await;
        found.cloned().unwrap_or_default()
    }

    async fn has_far_date(
        &self,
        file: &ObjectMeta,
        footer: &ParquetMetaData,
        column: &str,
    ) -> Result<bool> {
        let dictionary = Dictionary::first(footer, column);
        let Some(dictionary) = dictionary.filter(|found| found.range.end <= file.size) else {
            return Ok(false);
        };
        let range = dictionary.range.clone();
        let bytes = match self.cached_file(file).and_then(|cached| cached.tail()) {
            Some(whole) if whole.range().start == 0 => {
                whole.bytes.slice(range.start as usize..range.end as usize)
            }
            _ => {
                let (path, range) = (&file.location, Some(range.into()));
                self.access.get(&self.planner, path, range).await?.1
            }
        };
        Ok(dictionary.overflows(bytes)?)
    }
}
