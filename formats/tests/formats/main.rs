//! Both formats, on small tables that the tests write.

mod catalog;
mod delta;
mod delta_scans;
mod iceberg;
mod iceberg_deletes;
mod iceberg_manifests;
mod iceberg_scans;
mod lake;
mod nan;
mod scale;
