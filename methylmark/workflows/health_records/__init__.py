"""The study of health records: who should be offered the test."""
