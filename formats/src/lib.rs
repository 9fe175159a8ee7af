//! Delta Lake and Apache Iceberg tables.
