//! TPC-H and TPC-DS: a Snappy file for each table, with a page index.

use parquet::basic::Compression;
use parquet::file::properties::WriterPropertiesBuilder;
use tpcdsgen::config::{Session, Table};
use tpchgen::generators as tpch;

use super::file::{DataFile, layout};

/// Row groups of a few MB, as from `tpchgen-cli`, which upstream's benchmarks use.
fn tpc_layout() -> WriterPropertiesBuilder {
    layout(1 << 17, true).set_compression(Compression::SNAPPY)
}

pub(super) fn tpch(scale: usize) -> Vec<DataFile> {
    macro_rules! table {
        ($name:literal, $rows:expr, $generator:ident, $arrow:ident) => {
            DataFile::generated($name, $rows, tpc_layout(), move || {
                Box::new(tpchgen_arrow::$arrow::new(tpch::$generator::new(
                    scale as f64,
                    1,
                    1,
                )))
            })
        };
    }
    vec![
        table!(
            "lineitem",
            6_000_000 * scale,
            LineItemGenerator,
            LineItemArrow
        ),
        table!("orders", 1_500_000 * scale, OrderGenerator, OrderArrow),
        table!(
            "partsupp",
            800_000 * scale,
            PartSuppGenerator,
            PartSuppArrow
        ),
        table!("part", 200_000 * scale, PartGenerator, PartArrow),
        table!(
            "customer",
            150_000 * scale,
            CustomerGenerator,
            CustomerArrow
        ),
        table!("supplier", 10_000 * scale, SupplierGenerator, SupplierArrow),
        table!("nation", 25, NationGenerator, NationArrow),
        table!("region", 5, RegionGenerator, RegionArrow),
    ]
}

/// At scale factor 1, which is the generator's default.
pub(super) fn tpcds() -> Vec<DataFile> {
    let session = Session::default();
    // The generator counts sales in orders, of about ten rows each.
    let rows = |table: Table| {
        let rows = session.get_scaling().get_row_count(table) as usize;
        if table.get_name().ends_with("_sales") {
            rows * 10
        } else {
            rows
        }
    };
    macro_rules! tables {
        ($($table:ident $arrow:ident,)*) => {
            vec![$(DataFile::generated(Table::$table.get_name(), rows(Table::$table), tpc_layout(), || {
                Box::new(tpcdsgen_arrow::$arrow::new(Session::default()))
            })),*]
        };
    }
    tables! {
        StoreSales StoreSalesArrow,
        CatalogSales CatalogSalesArrow,
        WebSales WebSalesArrow,
        StoreReturns StoreReturnsArrow,
        CatalogReturns CatalogReturnsArrow,
        WebReturns WebReturnsArrow,
        Inventory InventoryArrow,
        CallCenter CallCenterArrow,
        CatalogPage CatalogPageArrow,
        Customer CustomerArrow,
        CustomerAddress CustomerAddressArrow,
        CustomerDemographics CustomerDemographicsArrow,
        DateDim DateDimArrow,
        HouseholdDemographics HouseholdDemographicsArrow,
        IncomeBand IncomeBandArrow,
        Item ItemArrow,
        Promotion PromotionArrow,
        Reason ReasonArrow,
        ShipMode ShipModeArrow,
        Store StoreArrow,
        TimeDim TimeDimArrow,
        Warehouse WarehouseArrow,
        WebPage WebPageArrow,
        WebSite WebSiteArrow,
    }
}
