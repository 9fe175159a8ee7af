//! Both formats, on small tables that the tests write.
