"""Lepori, Serre and Pavlick's "Break It Down" (2023): do subnetworks compute a rule's subroutines?"""
