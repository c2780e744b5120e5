"""A Supabase project, by its URL and a key: tables over its REST API, and Storage buckets.

REST has no transactions and Storage no conditional writes. Each module says what it does instead.
"""

from backends.supabase.database import SupabaseDatabase
from backends.supabase.storage import SupabaseStorage
