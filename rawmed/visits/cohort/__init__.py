"""From visits, codes and notes as a hospital has them to the three tables of a visit cohort."""
