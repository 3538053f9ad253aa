//! OLM catalogs and bundles: ranges, resolver, renderer and image finder.
